"""Which settings the objects built so far really use, with their values and their defaults."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gin
from gin.config_parser import ImportStatement

from dopamine_gm.basics import signatures
from dopamine_gm.config import gin_tables, statements
from dopamine_gm.config.statements import Reference

# Our runner reads these owners' bindings without calling them, so gin does not see the use.
_READ = ("Runner", "create_agent", "create_runner", "ResumableRunner")
# These it reads and then passes on itself.
_PASSED_ON = ("network", "seed", "tf_device")


@dataclasses.dataclass
class Usage:
    """Names are 'Owner.argument', and values are plain data with macros expanded."""

    values: dict[str, Any]  # of each setting in use
    defaults: dict[str, Any]  # what each argument of an owner in use is when it is not bound
    idle: set[str]  # the bindings and macros that had no effect
    builtin: set[str]  # the owners in use that are ours or Dopamine's, whose defaults never change
    config: str  # a gin file with every binding, and every default in use

    def under(self, bindings: Sequence[str]) -> Usage:
        """With other values for some macros or settings, which must choose no other parts."""
        values = statements.expanded(
            statements.values("\n".join([self.config, *bindings])), constants()
        )
        return dataclasses.replace(self, values={name: values[name] for name in self.values})


def current() -> Usage:
    bound_text = gin.config_str()
    bound, called = statements.values(bound_text), statements.values(gin.operative_config_str())
    plain = (
        _defaults(gin_tables.configurable("Runner")) if gin_tables.configurable("Runner") else {}
    )
    read = {f"Runner.{name}": v for name, v in plain.items() if isinstance(v, int | str)}
    owners = {*_READ, *(statements.owner(name) for name in called if not statements.is_macro(name))}
    anywhere = set(map(statements.short, called))

    def has_effect(name: str) -> bool:
        if statements.short(name) in anywhere or statements.is_macro(name):
            return statements.short(name) in anywhere
        passed_on = statements.owner(name) in owners and name.rpartition(".")[2] in _PASSED_ON
        # The user's own code may call a function of its own at any later time.
        return passed_on or statements.owner(name) in _READ or not is_part(name)

    idle = {name for name in bound if not has_effect(name)}
    everything = read | called | bound
    for name in everything.keys() - idle:
        idle -= _macros_in(everything[name], everything)
    values = {
        name: value
        for name, value in statements.expanded(everything, constants()).items()
        if name not in idle
    }
    built = {name.rpartition(".")[0]: _owner_of(name) for name in values}
    return Usage(
        values,
        {f"{by}.{name}": v for by, owner in built.items() for name, v in _defaults(owner).items()},
        idle,
        {by for by, owner in built.items() if is_builtin(owner)},
        as_text(bound_text, everything),
    )


def arguments(configurable: Callable[..., Any]) -> dict[str, Any]:
    """What a configurable would be called with: its defaults, under gin's bindings."""
    given = parameters(configurable).items()
    defaults = {name: p.default for name, p in given if p.default is not p.empty}
    return defaults | gin.get_bindings(configurable)


def parameters(configurable: Any) -> Mapping[str, inspect.Parameter]:
    function = configurable.__init__ if isinstance(configurable, type) else configurable  # type: ignore[misc]
    return signatures.of(function).parameters


def constants() -> dict[str, Any]:
    """Ours. Those of the user's modules stay names, as a stored run does not give their values."""
    return {
        name: v for name, v in gin_tables.constants().items() if name.startswith("dopamine_gm.")
    }


def is_builtin(configurable: Any) -> bool:
    module = getattr(configurable, "__module__", "")
    return module.partition(".")[0] in ("dopamine", "dopamine_gm")


def is_part(name: str) -> bool:
    """Whether a setting's owner is called when a run is built, or never, as a user's kernel is."""
    owner = _owner_of(name)
    return any(map(is_builtin, getattr(owner, "__mro__", [owner])))


def _owner_of(name: str) -> Any:
    return gin_tables.configurable(name.rpartition(".")[0])


def _macros_in(value: Any, bound: Mapping[str, Any]) -> set[str]:
    names = {leaf.name for leaf in statements.leaves(value) if isinstance(leaf, statements.Macro)}
    return names.union(*(_macros_in(bound.get(name), bound) for name in names))


def _defaults(configurable: Any) -> dict[str, Any]:
    """Those that gin can write: plain values, and parts that are built anew."""
    if configurable is None:
        return {}
    defaults = {
        name: parameter.default
        for name, parameter in parameters(configurable).items()
        if all(
            isinstance(x, int | float | str | None) for x in statements.leaves(parameter.default)
        )
    }
    for field in dataclasses.fields(configurable) if dataclasses.is_dataclass(configurable) else ():
        if field.default_factory in (dict, list):
            defaults[field.name] = field.default_factory()
        elif isinstance(field.default_factory, type):
            defaults[field.name] = Reference(field.default_factory.__name__)
    return defaults


def as_text(config: str, values: Mapping[str, Any]) -> str:
    """Gin text with these values put in, and each owner's settings together."""
    everything = statements.values(config) | dict(values)
    imports = [s.format() for s in statements.of_text(config) if isinstance(s, ImportStatement)]
    lines = list(dict.fromkeys([*imports, "import dopamine_gm.plugin"]))
    previous_owner = None
    for name in sorted(everything, key=lambda name: (not statements.is_macro(name), name)):
        if (owner := name.rpartition(".")[0]) != previous_owner:
            lines.append("")
        lines.append(f"{name} = {everything[name]!r}")
        previous_owner = owner
    return "\n".join(lines) + "\n"
