"""Who chooses the actions: an agent that may learn from them, or only its predictor."""

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from dopamine_gm.acting.actor import Actor
from dopamine_gm.acting.predictor import Prediction, Predictor
from dopamine_gm.acting.state import Outcomes
from dopamine_gm.agents import Agent, AgentInfo
from dopamine_gm.basics.arrays import Arrays, Reader
from dopamine_gm.environments.info import TaskInfo
from dopamine_gm.training.phases import Phase
from dopamine_gm.training.rounds import Player, Rounds
from dopamine_gm.training.unfinished import Unfinished

_EVALUATOR = "phase/evaluator/"


class AgentPlayer(Player):
    """Lets the agent act in a phase, and learn from a phase of training."""

    def __init__(self, agent: Agent, task: TaskInfo) -> None:
        self._agent, self._task, self._nothing = agent, task, np.zeros(task.reward_shape)

    def begin(self, phase: Phase) -> None:
        self._agent.reseed(phase.agent_seed)
        self._agent.eval_mode = not phase.trains

    def playing(self, phase: Phase) -> contextlib.AbstractContextManager[None]:
        """To be entered around the phase's rounds."""
        is_wide = phase.trains and phase.width > 1
        return self._agent.learning_in_background() if is_wide else contextlib.nullcontext()

    def choose(self, phase: Phase) -> Sequence[int]:
        if phase.trains and phase.width == 1:
            self._agent.learn()  # first, as in Dopamine
        self._agent.legal = phase.legal
        return self._agent.act(phase.seen, phase.starts).tolist()

    def meanwhile(self, phase: Phase) -> None:
        for _ in range(phase.width) if phase.trains and phase.width > 1 else ():
            self._agent.learn()  # beside the emulators, whose results it does not see yet

    def observe(self, phase: Phase, outcomes: Outcomes) -> None:
        if any(outcomes.ends):
            self._agent.legal = phase.legal  # for a time-out's last state
        self._agent.observe(outcomes)

    def abandon(self, unfinished: Unfinished) -> None:
        """Tells the agent that those episodes have timed out, at their latest observations."""
        agent, count = self._agent, len(unfinished.ages)
        agent.eval_mode = False
        agent.legal = (
            np.ones((count, self._task.action_space.n), bool) if self._task.has_mask else None
        )
        agent.act(unfinished.observations, unfinished.starts.tolist())
        agent.observe(
            Outcomes([self._nothing] * count, [None] * count, [True] * count, [False] * count)
        )

    def state(self) -> Arrays | None:
        return self._agent.state_in_phase()

    def restore(self, read: Reader) -> None:
        self._agent.restore_in_phase(read)


class PredictorPlayer(Player):
    """Takes a predictor's best actions in any number of lanes, or with `epsilon` random ones."""

    latest: Prediction  # behind the latest actions, also where those were random
    rows: Sequence[int]  # for each lane that was playing, its row in that

    def __init__(self, predictor: Predictor, task: TaskInfo, info: AgentInfo) -> None:
        self._predictor, self.epsilon = predictor, info.epsilon_eval
        shape, dtype = task.observation_shape, task.observation_dtype
        self.actor = Actor(shape, dtype, info.stack_size, len(task.action_names), predictor.stock)

    def choose(self, rounds: Rounds) -> list[int]:
        self.actor.see(np.array(rounds.observations), rounds.starts, rounds.legal)
        return self.act(rounds.playing)

    def act(self, lanes: Sequence[int]) -> list[int]:
        """For what the actor has seen, an action for every lane. Only `lanes` cost much."""
        count = len(self.actor.states)
        state, best, self.rows = self.actor.now, np.zeros(count, int), lanes
        # A power of 4, as each width is compiled anew.
        if (width := 4 ** (((len(lanes) - 1).bit_length() + 1) // 2)) < count:
            state, self.rows = state.map(lambda x: x[np.resize(lanes, width)]), range(len(lanes))
        self.latest = self._predictor(state)
        best[list(lanes)] = self.latest.actions[list(self.rows)]
        return self.actor.choose(lambda _: best, self.epsilon).tolist()

    def observe(self, rounds: Any, outcomes: Outcomes) -> None:
        self.actor.earn(outcomes.rewards)


class Evaluator(PredictorPlayer, AgentPlayer):
    """Plays an evaluation phase in lanes of its own, and leaves those of training as they are."""

    def __init__(self, agent: Agent, task: TaskInfo) -> None:
        PredictorPlayer.__init__(self, agent.predictor(), task, agent.info)
        AgentPlayer.__init__(self, agent, task)

    def begin(self, phase: Phase) -> None:
        super().begin(phase)
        self.actor.reseed(phase.agent_seed)

    def state(self) -> Arrays | None:
        own = super().state()
        return None if own is None else own | self.actor.state(_EVALUATOR)

    def restore(self, read: Reader) -> None:
        super().restore(read)
        self.actor.restore(read, _EVALUATOR)
