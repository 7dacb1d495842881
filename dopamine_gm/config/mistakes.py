"""Says where a mistake in a gin file is and what to do, and finds lines that had no effect."""

import contextlib
import difflib
import importlib
import re
from collections.abc import Collection, Iterator
from importlib import resources
from pathlib import Path

from gin.config_parser import BindingStatement, ImportStatement

from dopamine_gm import errors
from dopamine_gm.config import gin_tables, statements, usage
from dopamine_gm.config.statements import Macro, Reference, Sources, key, where
from dopamine_gm.errors import ConfigError, suggest

# How alike a macro and a known name must be, by difflib's ratio, to be taken for a slip.
_CLOSE = 0.8


@contextlib.contextmanager
def explained(sources: Sources) -> Iterator[None]:
    """Replaces an error of gin's parsing with one line. One in the user's own Python stays."""
    try:
        yield
    except Exception as error:
        raise (diagnose(sources, error) or error) from None


def diagnose(sources: Sources, error: BaseException) -> ConfigError | None:
    """Reads the sources again, to find what gin stumbled on."""
    last: dict[str, BindingStatement] = {}
    try:
        for statement in sources.statements():
            if isinstance(statement, BindingStatement):
                _check_names(statement)
                last[key(statement)] = statement
            elif isinstance(statement, ImportStatement) and not _imports(statement):
                return None
        for name in last:
            _check_macros(last[name], last, ())
    except ConfigError as found:
        return found
    # Gin adds the place to its message, on the lines below.
    problem, *place = (line.strip() for line in str(error).splitlines()[:3] or [""])
    return ConfigError(f"{': '.join(place)}: {problem}" if place else problem)


@contextlib.contextmanager
def located(sources: Sources | None) -> Iterator[None]:
    """Starts a refusal with the line that binds the first setting it names."""
    try:
        yield
    except ConfigError as error:
        text = errors.message(error)
        last = {statements.short(key(s)): s for s in sources.bindings_made()} if sources else {}
        words = re.findall(r"\w+(?:\.\w+)?", text)
        named = (last.get(word) or last.get(word.rpartition(".")[2]) for word in words)
        statement = next(filter(None, named), None)
        while statement and isinstance(statement.value, Macro) and statement.value.name in last:
            statement = last[statement.value.name]
        if statement is None or "\n" in text or _is_ours(statement):
            raise
        raise ConfigError(f"{where(statement.location)}: {text}") from None


def without_effect(
    sources: Sources, used: usage.Usage, accepted: Collection[str] = ()
) -> list[str]:
    """The user's bindings that did nothing, each with its place.

    A macro that nothing refers to and that is close to a known name is refused instead, unless
    it is among `accepted`, the names in a stored run's configuration.
    """
    made = sources.bindings_made()
    last = {statements.short(key(statement)): statement for statement in made}
    idle = set(map(statements.short, used.idle))
    macros = {leaf.name for s in made for leaf in statements.leaves(s.value) if type(leaf) is Macro}
    macros |= set(filter(statements.is_macro, accepted))
    macros |= {key(s) for s in made if not s.arg_name and _is_ours(s)}
    found = []
    for statement in made:
        name, place = statements.short(key(statement)), where(statement.location)
        if _is_ours(statement):
            continue
        if _is_ours(last[name]) and last[name].value != statement.value:
            found.append(f"{name} ({place}), which a later include sets again")
        elif name in idle and last[name] is statement:
            if statements.is_macro(name) and name not in macros:
                _refuse_slip(statement, macros, used.values)
            found.append(f"{name} ({place})")
    return found


def _refuse_slip(macro: BindingStatement, macros: Collection[str], used: Collection[str]) -> None:
    known = {name.rpartition(".")[2].lower(): name for name in used}
    known |= {name.lower(): name for name in macros if statements.is_macro(name)}
    for near in difflib.get_close_matches(key(macro).lower(), known, 1, _CLOSE):
        raise ConfigError(
            f"{where(macro.location)}: nothing uses the macro {key(macro)}. Did you mean "
            f"{known[near]!r}? Correct the line or remove it."
        )


def _is_ours(statement: BindingStatement) -> bool:
    """Whether it is in a shipped file, or in a run's own record."""
    if not statement.location.filename:
        return False
    path = Path(statement.location.filename).resolve()
    shipped = Path(str(resources.files("gin_configs"))).resolve()
    return path.is_relative_to(shipped) or (
        path.name == "config.gin" and path.with_name("run.json").exists()
    )


def _imports(statement: ImportStatement) -> bool:
    """False if the module is there but fails, which is for its own traceback to explain."""
    try:
        importlib.import_module(statement.module)
    except ModuleNotFoundError as error:
        if not f"{statement.module}.".startswith(f"{error.name}.") or error.name == "__gin__":
            return False
        raise ConfigError(
            f"{where(statement.location)}: there is no module {statement.module}. Start in the "
            "folder that holds it, or add that folder to PYTHONPATH."
        ) from None
    except Exception:
        return False
    return True


def _check_names(statement: BindingStatement) -> None:
    place = where(statement.location)
    names = [leaf.name for leaf in statements.leaves(statement.value) if type(leaf) is Reference]
    for name in names + [statement.selector] * bool(statement.arg_name):
        known = gin_tables.configurable_names()
        if gin_tables.configurable(name) is None and name not in known:
            raise ConfigError(
                f"{place}: nothing is called {name}. {suggest(name, known)} Import a module of "
                "your own above its first use."
            )
    if statement.arg_name and (owner := gin_tables.configurable(statement.selector)):
        parameters = usage.parameters(owner)
        open_ended = any(p.kind == p.VAR_KEYWORD for p in parameters.values())
        if statement.arg_name not in parameters and not open_ended:
            raise ConfigError(
                f"{place}: {statement.selector} has no setting {statement.arg_name}. "
                f"{suggest(statement.arg_name, parameters.keys() - {'self'})}"
            )


def _check_macros(
    statement: BindingStatement, last: dict[str, BindingStatement], within: tuple[str, ...]
) -> None:
    place = where(statement.location)
    for name in (leaf.name for leaf in statements.leaves(statement.value) if type(leaf) is Macro):
        if name in within:
            raise ConfigError(f"{place}: the macro {name} refers to itself. Give it a value.")
        if name in last:
            _check_macros(last[name], last, (*within, name))
        elif not any(f".{constant}".endswith(f".{name}") for constant in gin_tables.constants()):
            known = [*filter(statements.is_macro, last)]
            known += [constant.rpartition(".")[2] for constant in usage.constants()]
            raise ConfigError(f"{place}: there is no macro %{name}. {suggest(name, known)}")
