"""Loading a run executes nothing that its files choose. Each payload here only makes a file."""

import json
import pickle
import shutil
import subprocess
import sys
import zipfile

import pytest

import dopamine_gm
from dopamine_gm import cli
from dopamine_gm.errors import ConfigError
from dopamine_gm.trained import evaluation
from tests import runs

TOUCH = "open({mark!r}, 'w')\n"
TASK = "from tests.cases import Quiz\nclass Task(Quiz): pass\n"
GAME, OPTIONS, WRAPPERS = (f"GymnasiumEnvironment.{x}" for x in ("game", "options", "wrappers"))


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    bindings = [*runs.TINY, "game = 'tests.cases:Quiz'", "Runner.num_iterations = 1"]
    return dopamine_gm.train(tmp_path_factory.mktemp("run"), runs.LINEAR, bindings).path


@pytest.fixture
def theirs(original, tmp_path, monkeypatch):
    """Gives a copy of the run, with more lines in the configuration that it stores."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    modules = set(sys.modules)

    def with_lines(*lines):
        folder = shutil.copytree(original, tmp_path / "theirs", dirs_exist_ok=True)
        with zipfile.ZipFile(path := folder / "checkpoints/ckpt.0.zip") as archive:
            members = {name: archive.read(name) for name in archive.namelist()}
        manifest = json.loads(members["manifest.json"])
        manifest["config"] += "\n".join(lines).replace("MARK", str(tmp_path / "mark")) + "\n"
        with zipfile.ZipFile(path, "w") as archive:
            for name, content in (members | {"manifest.json": json.dumps(manifest)}).items():
                archive.writestr(name, content)
        return folder

    yield with_lines
    for name in set(sys.modules) - modules:
        if str(tmp_path) in str(vars(sys.modules[name]).get("__file__")):
            del sys.modules[name]
    assert not (tmp_path / "mark").exists()


def module(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


MKDIR = f"{OPTIONS} = {{'name': 'MARK'}}"
CALLS = {
    "the library": [f"{GAME} = 'os:makedirs'", MKDIR],
    "a class": [f"{GAME} = 'logging:FileHandler'", f"{OPTIONS} = {{'filename': 'MARK'}}"],
    "a package": [f"{GAME} = 'numpy:memmap'", f"{OPTIONS} = {{'filename': 'MARK', 'mode': 'w+'}}"],
    "a wrapper": [f"{WRAPPERS} = [('subprocess.run', {{'executable': 'true'}})]"],
    "through the user's": [f"{WRAPPERS} = ['tests.cases.os.makedirs']"],
    "ours": [f"{WRAPPERS} = ['dopamine_gm.output.files.write_text']"],
    "a computed name": [
        *(f"{GAME} = @clip_for_game()", MKDIR, "clip_for_game.game = ''"),
        *("clip_for_game.clips = {}", "clip_for_game.default = 'os:makedirs'"),
    ],
    "an import": ["import this"],
    "an import for an id": [f"{GAME} = 'this:CartPole-v1'"],
    "a program": ["import pytest.__main__"],
    "dynamic registration": ["from __gin__ import dynamic_registration"],
    "an include": ["include 'gin_configs/plugin.gin'"],
}


@pytest.mark.parametrize("name", CALLS)
def test_a_run_cannot_choose_what_is_called_or_imported(name, theirs):
    with pytest.raises(ConfigError, match=r"executes nothing|was not loaded"):
        dopamine_gm.load_policy(theirs(*CALLS[name])).environment.reset()
    assert "this" not in sys.modules


class Payload:
    def __init__(self, mark):
        self.mark = mark

    def __reduce__(self):
        return open, (self.mark, "w")


def test_dopamines_runner_is_not_made_to_unpickle_the_runs_files(theirs, tmp_path):
    folder = theirs(
        *("sticky_actions = @x/Runner()", f"x/Runner.base_dir = '{tmp_path}/theirs'"),
        *(
            "x/Runner.create_agent_fn = @create_agent",
            "x/GymnasiumEnvironment.sticky_actions = False",
        ),
    )
    (folder / "checkpoints/ckpt.0").write_bytes(pickle.dumps(Payload(str(tmp_path / "mark"))))
    (folder / "checkpoints/sentinel_checkpoint_complete.0").touch()
    with pytest.raises(ConfigError, match="no part of a policy"):
        dopamine_gm.load_policy(folder)


@pytest.mark.parametrize(
    ("start", "line"),
    [
        ("theirs", "import planted"),
        ("theirs", f"{GAME} = 'planted:Task'"),
        ("theirs", f"{WRAPPERS} = ['planted.Task']"),
        (".", "import theirs.planted"),
        (".", f"{GAME} = 'theirs.planted:Task-v0'"),
    ],
)
def test_nothing_is_imported_from_the_runs_folder(
    start, line, theirs, tmp_path, monkeypatch, capsys
):
    folder = theirs(line)
    module(folder / "planted.py", TOUCH.format(mark=str(tmp_path / "mark")) + TASK)
    monkeypatch.chdir(tmp_path / start)
    sys.path.insert(0, "")
    with pytest.raises(ConfigError, match="in the run's own folder"):
        dopamine_gm.load_policy(folder).environment.reset()
    assert sys.path[0] == ""
    assert cli.main(["evaluate", str(folder)]) == 1
    assert "in the run's own folder" in capsys.readouterr().err


@pytest.mark.thorough
def test_a_file_in_the_run_cannot_stand_in_for_a_library(theirs, tmp_path):
    folder = theirs()
    for name in ("torch", "scipy", "mo_gymnasium"):
        module(folder / f"{name}.py", TOUCH.format(mark=str(tmp_path / "mark")))
    command = [sys.executable, "-m", "dopamine_gm", "evaluate", ".", "--episodes=2"]
    assert "on tests.cases:Quiz" in subprocess.check_output(command, cwd=folder, text=True)


def test_an_installed_package_is_imported_only_if_it_can_hold_a_part(theirs, tmp_path):
    sys.path.append(str(site := tmp_path / "site-packages"))
    module(site / "tool/__init__.py", TOUCH.format(mark=str(tmp_path / "mark")))
    with pytest.raises(ConfigError, match="holds no task"):
        dopamine_gm.load_policy(theirs("import tool"))

    module(site / "suite/__init__.py", "from suite.tasks import *")
    module(site / "suite/tasks.py", f"import gin\n{TASK}def make(): return Task()\n")
    wrapper = f"{WRAPPERS} = [('gymnasium.wrappers.TimeLimit', {{'max_episode_steps': 3}})]"
    policy = dopamine_gm.load_policy(theirs(f"{GAME} = 'suite:Task'", wrapper))
    assert evaluation.evaluate(policy, 2, num_envs=2)["lengths"] == [3, 3]

    folder = theirs("game = 'suite:make'")
    with pytest.raises(ConfigError, match="bind the same game"):
        dopamine_gm.load_policy(folder).environment.reset()
    assert dopamine_gm.load_policy(folder, gin_bindings=["game = 'suite:make'"]).iteration == 0


def test_the_users_own_modules_need_no_extra_step(theirs, tmp_path, monkeypatch, capsys):
    module(tmp_path / "mine.py", f"{TASK}def make(): return Task()\ndef wrap(env): return env\n")
    folder = theirs("import mine", f"{GAME} = 'mine:make'", f"{WRAPPERS} = ['mine.wrap']")
    monkeypatch.chdir(tmp_path)
    assert cli.main(["evaluate", str(folder), "--num_envs=2"]) == 0
    assert ("mine" in sys.modules, capsys.readouterr().err) == (True, "")
