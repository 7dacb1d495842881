"""A checkpoint's configuration under the caller's own bindings, and the task that it names."""

import contextlib
import dataclasses
import importlib
from collections.abc import Iterator, Sequence
from typing import Any

import gin
from gin.config_parser import ImportStatement

from dopamine_gm.config import gin_tables, loading, roles, statements, usage
from dopamine_gm.config.roles import Role
from dopamine_gm.environments import Environment, making
from dopamine_gm.environments.info import TaskInfo
from dopamine_gm.environments.pool import Pool
from dopamine_gm.errors import ConfigError
from dopamine_gm.output import console
from dopamine_gm.runs import migrations
from dopamine_gm.runs.folder import RunFolder
from dopamine_gm.runs.tasks import TaskRecord
from dopamine_gm.trained.vetting import Vetter
from dopamine_gm.training import factory
from dopamine_gm.training.bindings import RunnerBindings


@dataclasses.dataclass
class StoredRun:
    """Gives gin what a policy needs, and makes the task only when that is asked for."""

    folder: RunFolder
    manifest: dict[str, Any]
    bindings: Sequence[str]
    task: making.Maker | None  # takes the place of the run's own

    def __post_init__(self) -> None:
        self._record = self.manifest["task"] and TaskRecord(**self.manifest["task"])
        if self.task is not None:
            game = f"GymnasiumEnvironment.game = {making.name_of(self.task)!r}"
            self.bindings = [*self.bindings, game]
        self._vetter = Vetter(self.folder, self.bindings)
        # A later line wins, so this holds only for a run from before there was such a setting.
        self.config = f"{migrations.CHANNELS_LAST}\n{self.manifest['config']}"
        self._needs_its_task = not self.manifest["task_info"] or self._is_task_changed()

    @contextlib.contextmanager
    def configured(self, with_task: bool = False) -> Iterator[None]:
        """Puts gin under the run's configuration, and gives the caller's back afterwards."""
        vetter, config = self._vetter, self.config
        with (
            self.folder.kept_from_imports(),
            gin_tables.set_aside(),
            making.given(self.task, vetter.check_name),
        ):
            vetter.check_imports(config)
            if not (with_task or self._needs_its_task):
                config = _without_missing_modules(config)
            loading.parse([], [config])
            vetter.check_references(config)
            config = factory.with_the_real_game(self.manifest | {"config": config})
            # A writer would leave files wherever the run says.
            undone = roles.having(Role.DEVICE | Role.TRAINING, statements.values(config))
            loading.parse([], [config, *(f"{name} = None" for name in undone), *self.bindings])
            yield

    def task_info(self) -> TaskInfo:
        """Call it while `configured`. The task is made only if the stored facts will not do."""
        if not self._needs_its_task:
            return TaskInfo.of_plain(self.manifest["task_info"])
        with contextlib.closing(self._create()) as environment:
            if self.task and environment.game != making.name_of(self.task):
                raise ConfigError(
                    f"task is for a gymnasium run, and {self.folder.path} is not one."
                )
            if wrapper := environment.unsaved_wrapper:
                console.warn(
                    f"No checkpoint holds the statistics of this task's {wrapper}, so it starts "
                    "them anew, and the policy's first episodes are worse than in training."
                )
            return environment.task_info

    def make_environment(self) -> Environment:
        with self.configured(with_task=True):
            return self._create()

    def open_pool(self, first: Environment, width: int) -> Pool:
        if width > 1 and first.unsaved_wrapper:
            raise ConfigError(
                f"Each copy of this task would have to learn the statistics of its "
                f"{first.unsaved_wrapper} anew, and would score too low. Play one episode at a "
                "time, with --num_envs 1."
            )
        with self.configured(with_task=True):
            repeats = not self._record or self._record.repeats
            return factory.open_pool(first, RunnerBindings.from_gin(), _seed(), width, repeats)

    def _create(self) -> Environment:
        with contextlib.ExitStack() as opened:
            environment = factory.create_environment(RunnerBindings.from_gin(), _seed())
            opened.callback(environment.close)
            if self._record:
                self._record.check_fits(environment.task_info.outlines, environment.game)
            opened.pop_all()
        return environment

    def _is_task_changed(self) -> bool:
        """Whether one of the caller's bindings reaches the task, itself or through a macro."""
        given = map(statements.key, statements.Sources((), self.bindings).bindings_made())
        marked = statements.expanded(statements.values(self.config) | dict.fromkeys(given, ...), {})
        changed = [name for name, value in marked.items() if ... in statements.leaves(value)]
        return bool(roles.having(Role.TASK, changed))


def _seed() -> int:
    return gin.get_bindings("ResumableRunner").get("seed", 0)


def _without_missing_modules(config: str) -> str:
    """Leaves out what cannot be imported here, unless a policy needs it."""
    imports = [each for each in statements.of_text(config) if isinstance(each, ImportStatement)]
    if len(present := list(filter(_can_import, imports))) == len(imports):
        return config

    def is_known(name: str, value: Any) -> bool:
        used = [x.name for x in statements.leaves(value) if isinstance(x, statements.Reference)]
        return all(map(gin_tables.configurable, filter(None, [*used, name.rpartition(".")[0]])))

    values = statements.values(config)
    for name, value in statements.expanded(values, {}).items():
        if not is_known(name, value):
            is_needed = is_known(name, None) and not roles.of(name) & (Role.TASK | Role.TRAINING)
            if is_needed:
                return config  # Reading this will say which module is missing.
            del values[name]
    kept = {name: value for name, value in values.items() if is_known(name, value)}
    return usage.as_text("\n".join(each.format() for each in present), kept)


def _can_import(statement: ImportStatement) -> bool:
    try:
        with gin.unlock_config():
            importlib.import_module(statement.module)
    except ImportError:
        return False
    return True
