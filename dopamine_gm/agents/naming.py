"""How an agent's parts show in its method's name, such as 'GM-DQN (Energy, CVaR alpha=0.1)'."""

import dataclasses
from typing import Any

_USUAL = ("NoneType", "Mean", "TemporalDifference", "Greedy")


def of_parts(metric: Any, *others: Any) -> tuple[str, ...]:
    """An MMD goes by its kernel. The usual choices go unsaid."""
    return tuple(filter(None, map(_short_name, [getattr(metric, "kernel", metric), *others])))


def _short_name(part: Any) -> str:
    """The class's name, and any numbers that differ from its defaults."""
    name = getattr(part, "__name__", type(part).__name__)
    if name in _USUAL:
        return ""
    built = dataclasses.is_dataclass(part) and not isinstance(part, type)
    fields = [f for f in (dataclasses.fields(part) if built else ()) if f.repr]
    values = {f.name: v for f in fields if (v := getattr(part, f.name)) != f.default}
    return " ".join([name, *(f"{k}={v}" for k, v in values.items() if isinstance(v, int | float))])
