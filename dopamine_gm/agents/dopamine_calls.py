"""The calls that Dopamine's own Runner makes of an agent, for one environment."""

from typing import Any

import numpy as np

from dopamine_gm.acting.state import Outcomes
from dopamine_gm.basics.arrays import WEIGHTS, Arrays, reader_of
from dopamine_gm.errors import ConfigError
from dopamine_gm.runs import migrations


class DopamineCalls:
    """A base that gives them to an `Agent`."""

    masked_environment: Any = None  # That Runner passes no masks, so they are read from this.

    def begin_episode(self, observation: np.ndarray) -> int:
        return self._next_action(observation, starts=True)

    def step(self: Any, reward: float | np.ndarray, observation: np.ndarray) -> int:
        self.observe(Outcomes([reward], [observation], [False], [False]))
        return self._next_action(observation, starts=False)

    def end_episode(
        self: Any, reward: Any, terminal: bool = True, observation: np.ndarray | None = None
    ) -> None:
        """A time-out is `terminal=False`; its last step is learned only given `observation`."""
        self.observe(Outcomes([reward], [observation], [True], [terminal]))

    def bundle_and_checkpoint(self: Any, checkpoint_dir: str, iteration_number: int) -> Arrays:
        """The Runner pickles what this returns."""
        return self.state()

    def unbundle(self: Any, checkpoint_dir: str, iteration: int, bundle: Arrays | None) -> bool:
        if bundle is None:
            return False
        if _weight_shapes(bundle) != _weight_shapes(self.state()):
            raise ConfigError(
                f"The weights in {checkpoint_dir} are another network's. Put the run's settings "
                "back, or use another base_dir."
            )
        self.restore(migrations.for_version_1(reader_of(bundle), bundle))
        return True

    def _next_action(self: Any, observation: np.ndarray, starts: bool) -> int:
        if not self.eval_mode:
            self.learn()
        if self.masked_environment:
            self.legal = self.masked_environment.legal[None]
        return int(self.act(np.asarray(observation)[None], [starts])[0])


def added_to(agent: Any) -> Any:
    """The same agent, with those calls if it lacks them."""
    if not isinstance(agent, DopamineCalls):
        agent.__class__ = type(type(agent).__name__, (type(agent), DopamineCalls), {})
    return agent


def _weight_shapes(arrays: Arrays) -> dict[str, tuple[int, ...]]:
    return {name: array.shape for name, array in arrays.items() if name.startswith(WEIGHTS)}
