"""Keeps a subclass from inheriting a shortcut that was derived for the formula it replaced."""

from collections.abc import Sequence


def reset_shortcuts(
    cls: type, base: type, formulas: Sequence[str], shortcuts: Sequence[str]
) -> None:
    """Gives `cls` the general form from `base` of each shortcut that is older than a formula."""

    def age(name: str) -> int:
        return next(age for age, each in enumerate(cls.__mro__) if name in vars(each))

    for name in shortcuts:
        if age(name) > min(map(age, formulas)):
            setattr(cls, name, vars(base)[name])
