"""Dopamine is installed apart, so the plugin itself must refuse any other release."""

import runpy
import sys

import pytest

from dopamine_gm.basics import requirement
from dopamine_gm.errors import ConfigError


@pytest.mark.parametrize("release", ["4.1.2", "none"])
def test_a_wrong_or_missing_dopamine_is_named_with_the_remedy(tmp_path, monkeypatch, release):
    if release != "none":
        (folder := tmp_path / f"dopamine_rl-{release}.dist-info").mkdir()
        (folder / "METADATA").write_text(f"Name: dopamine_rl\nVersion: {release}\n")
    monkeypatch.setattr(sys, "path", [str(tmp_path)])
    with pytest.raises(ConfigError, match=f"has {release}. Run: pip install --no-deps dopamine-rl"):
        requirement.check()


def test_the_train_command_of_run_sh_says_so_before_it_imports_dopamine(monkeypatch):
    monkeypatch.setattr(requirement, "_RELEASE", "0.1")
    with pytest.raises(SystemExit, match=r"Error: dopamine-gm needs Dopamine 0\.1"):
        runpy.run_module("dopamine_gm.output.quietly", run_name="__main__")
