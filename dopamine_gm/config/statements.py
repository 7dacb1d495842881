"""Gin text as plain data, through gin's own parser. Nothing is imported, bound or called."""

import dataclasses
import re
import tokenize
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

from gin import config_parser
from gin.config_parser import BindingStatement, ImportStatement, IncludeStatement, Location

from dopamine_gm.config import gin_tables
from dopamine_gm.errors import ConfigError

type Statement = BindingStatement | ImportStatement | IncludeStatement


@dataclasses.dataclass(frozen=True)
class Reference:
    """`@name`, or `@name()` if it is called."""

    name: str
    called: bool = True

    def __repr__(self) -> str:
        return f"@{self.name}{'()' * self.called}"


@dataclasses.dataclass(frozen=True)
class Macro:
    name: str

    def __repr__(self) -> str:
        return f"%{self.name}"


class Sources(NamedTuple):
    """What a command was given: gin files, and then bindings."""

    files: Sequence[str] = ()
    bindings: Sequence[str] = ()

    def statements(self) -> Iterator[Statement]:
        """In the order that gin applies them, with each include replaced by its file's."""
        for name in self.files:
            yield from _of_file(name, "--gin_files", ())
        yield from _following_includes("\n".join(self.bindings), ())

    def bindings_made(self) -> list[BindingStatement]:
        return [each for each in self.statements() if isinstance(each, BindingStatement)]


class _AsData(config_parser.ParserDelegate):
    def configurable_reference(self, name: str, evaluate: bool) -> Reference:
        return Reference(name, evaluate)

    def macro(self, name: str) -> Macro:
        return Macro(name)


def of_text(text: str | IO[str]) -> Iterator[Statement]:
    name = None if isinstance(text, str) else text.name
    try:
        for statement in config_parser.ConfigParser(text, _AsData()):
            if not isinstance(statement, config_parser.BlockDeclaration):
                yield statement
    except SyntaxError as error:
        place = Location(name, error.lineno or 1, None, error.text or "")
        raise ConfigError(f"{where(place)}: {_syntax_advice(error.msg)}") from None
    except tokenize.TokenError as error:
        raise ConfigError(
            f"{name or '--gin_bindings'}, line {error.args[1][0]}: a bracket or a quote is still "
            "open here. Close it."
        ) from None
    except UnicodeDecodeError:
        raise ConfigError(f"{name} is not UTF-8 text. Save it as UTF-8.") from None


def values(text: str | IO[str]) -> dict[str, Any]:
    """The last value of each macro and each 'Owner.argument'."""
    return {key(each): each.value for each in of_text(text) if isinstance(each, BindingStatement)}


def key(statement: BindingStatement) -> str:
    scope = f"{statement.scope}/" if statement.scope else ""
    return scope + ".".join(filter(None, (statement.selector, statement.arg_name)))


def is_macro(name: str) -> bool:
    return "." not in name


def owner(name: str) -> str:
    """'RBF' for 'scope/kernels.RBF.bandwidth'."""
    return short(name).partition(".")[0]


def short(name: str) -> str:
    """'RBF.bandwidth' for 'scope/kernels.RBF.bandwidth'. A macro's name stays."""
    return name if is_macro(name) else ".".join(name.rpartition("/")[2].split(".")[-2:])


def leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, dict | list | tuple):
        for item in value.items() if isinstance(value, dict) else value:
            yield from leaves(item)
    else:
        yield value


def expanded(bound: Mapping[str, Any], constants: Mapping[str, Any]) -> dict[str, Any]:
    """The bindings that are not macros, with macros and `constants` replaced by their values."""
    known = {**constants, **bound}

    def expand(value: Any, within: tuple[Macro, ...]) -> Any:
        if isinstance(value, Macro) and value.name in known and value not in within:
            return expand(known[value.name], (*within, value))
        if isinstance(value, dict):
            return {expand(k, within): expand(v, within) for k, v in value.items()}
        if isinstance(value, list | tuple):
            return type(value)(expand(item, within) for item in value)
        return value

    return {name: expand(value, ()) for name, value in bound.items() if not is_macro(name)}


def where(location: Location) -> str:
    if location.filename:
        return f"{location.filename}, line {location.line_num}"
    return f'--gin_bindings "{location.line_content.strip()}"'


def _of_file(name: str, asked_at: str, within: tuple[Path, ...]) -> Iterator[Statement]:
    file = gin_tables.open_file(name)
    if file is None:
        raise ConfigError(
            f"{asked_at}: there is no gin file {name!r}. Give its path from the current "
            "directory, or one that starts with gin_configs/."
        )
    with file:
        if (path := Path(file.name).resolve()) in within:
            raise ConfigError(f"{asked_at}: {name} includes itself. Remove that include.")
        yield from _following_includes(file, (*within, path))


def _following_includes(text: str | IO[str], within: tuple[Path, ...]) -> Iterator[Statement]:
    for statement in of_text(text):
        if isinstance(statement, IncludeStatement):
            yield from _of_file(statement.filename, where(statement.location), within)
        else:
            yield statement


def _syntax_advice(problem: str) -> str:
    if not (word := re.search(r"Failed to parse token '([A-Za-z_]\w*)'", problem)):
        return (
            f"gin cannot read this ({problem.splitlines()[0].rstrip('.')}). Write name = value, "
            "with plain quotes, closed brackets and no arithmetic."
        )
    if (capitalised := word[1].title()) in ("True", "False", "None"):
        return f"{word[1]} is not a value. Write {capitalised}."
    return (
        f"{word[1]} is not a value. Write text in quotes, as '{word[1]}', a macro as "
        f"%{word[1]}, or an object as @{word[1]}()."
    )
