"""The table in docs/architecture.md is the one that the imports follow."""

import ast
import functools
import re

import pytest

from tests import runs

PACKAGE = runs.ROOT / "dopamine_gm"
_PAGE = (runs.ROOT / "docs/architecture.md").read_text().split("\n## Layers\n")[1].split("\n## ")[0]
ROWS = [line.split("|") for line in _PAGE.splitlines() if line.startswith("| `")]
# For each folder or module: how far down the table it is, and what it must never load.
LAYERS = {
    name: (depth, {word.lower() for word in re.findall(r"\w+", row[3])})
    for depth, row in enumerate(ROWS)
    for name in re.findall(r"`(\w+)/?`", row[1])
}


def files_of(name):
    return [*PACKAGE.glob(f"{name}.py"), *PACKAGE.glob(f"{name}/**/*.py")]


@functools.cache
def imports(name):
    """The layers and the other packages that a layer's own files import."""
    found = set()
    for path in files_of(name):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                found |= {
                    (prefix + alias.name).removeprefix("dopamine_gm.").split(".")[0]
                    for alias in node.names
                }
    return found - {name}


def loads(name):
    return imports(name).union(*(loads(below) for below in imports(name) & LAYERS.keys()))


def test_the_table_lists_everything():
    present = {path.relative_to(PACKAGE).parts[0].removesuffix(".py") for path in files_of("*")}
    assert present - {"__init__", "__main__"} == LAYERS.keys()


@pytest.mark.parametrize("name", LAYERS)
def test_imports_point_down(name):
    depth, forbidden = LAYERS[name]
    assert [other for other in imports(name) & LAYERS.keys() if LAYERS[other][0] < depth] == []
    assert "dopamine" not in imports(name) or name == "plugin"
    assert not forbidden & loads(name)
