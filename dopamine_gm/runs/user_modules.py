"""Fingerprints of the user's own Python, such as a kernel or a task, which gin's record misses."""

import hashlib
import sys
import sysconfig
from collections.abc import Mapping
from pathlib import Path

from dopamine_gm.output import console

_PYTHONS = (sysconfig.get_path("stdlib"), sysconfig.get_path("scripts"))
_INSTALLED = {"site-packages", "dist-packages"}
# The last is multiprocessing's second name for whichever script is running.
_SKIPPED = {"dopamine_gm", "gin_configs", "__mp_main__"}


def is_own_file(module: str, path: Path) -> bool:
    """Whether it is the user's: neither Python's, an installed package's nor ours."""
    is_installed = str(path).startswith(_PYTHONS) or _INSTALLED.intersection(path.parts)
    return not is_installed and module.partition(".")[0] not in _SKIPPED


def is_own(code: object) -> bool:
    """Whether the user wrote this class or function, in a module, a script or a notebook."""
    name = getattr(code, "__module__", None)
    if not isinstance(name, str) or name.partition(".")[0] in sys.stdlib_module_names:
        return False
    file = getattr(sys.modules.get(name), "__dict__", {}).get("__file__")
    return name == "__main__" or (isinstance(file, str) and is_own_file(name, Path(file)))


def fingerprints() -> dict[str, str]:
    """A hash of each of the user's source files that has been imported."""
    found = {}
    for name, module in list(sys.modules.items()):
        # Not getattr, which would wake a module that loads lazily.
        file = getattr(module, "__dict__", {}).get("__file__")
        if not (isinstance(file, str) and file.endswith(".py")):
            continue
        if is_own_file(name, path := Path(file)) and path.is_file():
            digest = hashlib.sha256(path.read_bytes()).hexdigest()[:16]
            found[path.name if name == "__main__" else name] = digest
    return found


def warn_of_edits(stored: Mapping[str, str], now: Mapping[str, str], folder: Path) -> None:
    if edited := sorted(name for name in stored.keys() & now.keys() if stored[name] != now[name]):
        console.warn(
            f"{', '.join(edited)} changed since {folder} was last trained. If that alters what it "
            "computes, put it back or start a new run."
        )
