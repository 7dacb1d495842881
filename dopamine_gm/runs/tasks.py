"""What a run stores of its task, to tell it from another of the same name."""

import dataclasses
from pathlib import Path

from dopamine_gm.errors import ConfigError

_MOST_SHOWN = 6


@dataclasses.dataclass
class TaskRecord:
    """Plain data, from `training.rehearsal`."""

    spaces: dict[str, str]  # the form of its observations and of its actions
    # The parts of its maker that no module holds, as `environments.recipes` gives them.
    recipe: dict[str, str] = dataclasses.field(default_factory=dict)
    # Hashes of all its code, and of what it did. Runs that share one have the same task.
    marks: list[str] = dataclasses.field(default_factory=list)
    repeats: bool = True  # whether the same seed and actions gave the same episodes

    def changes(self, now: TaskRecord) -> list[str]:
        """A line for each part in which the task given now is another."""
        before, after = self.spaces | self.recipe, now.spaces | now.recipe
        return [
            f"  {name}: {before.get(name, 'absent')} in the run, {after.get(name, 'absent')} now"
            for name in {**before, **after}
            if _differ(name, before.get(name), after.get(name))
        ][:_MOST_SHOWN]

    def check_same(self, now: TaskRecord, folder: Path) -> None:
        if changes := self.changes(now):
            advice = (
                "Give the task that it was trained on, or use another base_dir. To go on from its "
                "weights there, bind ResumableRunner.initial_weights to this folder."
            )
            raise ConfigError(
                "\n".join([f"{folder} holds a run on another task:", *changes, advice])
            )

    def check_fits(self, spaces: dict[str, str], game: str) -> None:
        for name, trained in self.spaces.items():
            if spaces.get(name) != trained:
                raise ConfigError(
                    f"The {name} of {game} are {spaces.get(name)}, but the run was trained on "
                    f"{trained}. Give a task with the same spaces."
                )


def _differ(name: str, before: str | None, after: str | None) -> bool:
    """Code that two versions of Python have compiled cannot be compared."""
    if name.startswith("code of ") and before and after and before.split()[0] != after.split()[0]:
        return False
    return before != after
