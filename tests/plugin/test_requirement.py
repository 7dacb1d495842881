"""Dopamine is installed apart, so the plugin itself must refuse any other release."""

import sys

import pytest

from dopamine_gm.errors import ConfigError
from dopamine_gm.plugin import requirement


@pytest.mark.parametrize("release", ["4.1.2", "none"])
def test_a_wrong_or_missing_dopamine_is_named_with_the_remedy(tmp_path, monkeypatch, release):
    if release != "none":
        (folder := tmp_path / f"dopamine_rl-{release}.dist-info").mkdir()
        (folder / "METADATA").write_text(f"Name: dopamine_rl\nVersion: {release}\n")
    monkeypatch.setattr(sys, "path", [str(tmp_path)])
    with pytest.raises(ConfigError, match=f"has {release}. Run: pip install --no-deps dopamine-rl"):
        requirement.check()
