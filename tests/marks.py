import pytest


def slow_but(quick, cases):
    """Parameters that run only under --slow, except the `quick` ones. A dict names its cases."""
    named = cases if isinstance(cases, dict) else {case: case for case in cases}
    assert set(quick) <= named.keys()
    return [
        pytest.param(
            *(case if isinstance(case, tuple) else [case]),
            id="-".join(map(str, name)) if isinstance(name, tuple) else str(name),
            marks=[] if name in quick else pytest.mark.slow,
        )
        for name, case in named.items()
    ]
