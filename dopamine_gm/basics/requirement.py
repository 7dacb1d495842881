"""The release of Dopamine that this package needs, which pip cannot see to (see setup.py)."""

from importlib import metadata

from dopamine_gm.errors import ConfigError

_RELEASE = "4.0.9"


def check() -> None:
    found = next((each.version for each in metadata.distributions(name="dopamine-rl")), "none")
    if found != _RELEASE:
        raise ConfigError(
            f"dopamine-gm needs Dopamine {_RELEASE}, and this environment has {found}. "
            f"Run: pip install --no-deps dopamine-rl=={_RELEASE}"
        )
