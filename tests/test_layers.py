import ast

import pytest

from tests import runs

LAYERS = [
    {"errors", "games", "moved", "overrides", "output", "machine", "config"},
    {"run_folder", "runs"},
    {"distributions", "kernels", "metrics", "ground_costs", "transport", "risk", "numerics"},
    {"analysis"},
    {"agents"},
    {"plugin"},
    {"experiments"},
    {"cli", "__main__", "__init__"},
]
HEIGHT = {name: height for height, layer in enumerate(LAYERS) for name in layer}
PACKAGE = runs.ROOT / "dopamine_gm"


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from ((prefix + alias.name).split(".") for alias in node.names)


@pytest.mark.parametrize("name", sorted(HEIGHT))
def test_imports_point_down(name):
    paths = [*PACKAGE.glob(f"{name}.py"), *PACKAGE.glob(f"{name}/**/*.py")]
    assert paths
    for path in paths:
        for package, *inside in imports(path):
            assert package != "dopamine" or name == "plugin", path
            if package == "dopamine_gm" and inside:
                assert HEIGHT[inside[0]] <= HEIGHT[name], path
