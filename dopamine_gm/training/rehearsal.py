"""Plays a few steps of a task before a run, to learn what it is and whether it repeats."""

import dataclasses
from collections.abc import Callable

import numpy as np

from dopamine_gm.basics import seeding
from dopamine_gm.environments import recipes
from dopamine_gm.environments.base import Environment
from dopamine_gm.environments.pool import Pool
from dopamine_gm.errors import blame_task
from dopamine_gm.runs.tasks import TaskRecord
from dopamine_gm.training import rounds

STEPS = 64
# Episodes are cut short, so that several starts are seen.
_STEPS_IN_AN_EPISODE = 12


def rehearse(environment: Environment, after_step: Callable[[], None] = lambda: None) -> TaskRecord:
    """Plays the same seed and actions three times: twice on one copy, and once on a new one.

    A resumed run needs all three to agree, as it makes the task anew and skips earlier episodes.
    """
    record = TaskRecord(environment.task_info.outlines)
    if environment.always_repeats:
        return record
    if (first := _play(environment, after_step)) is None:
        return dataclasses.replace(record, recipe=_describe(environment)[0])
    before = _describe(environment)
    repeats = _same(first, _play(environment, after_step))
    with blame_task("as it was made again."):
        environment.reopen()
    repeats = _same(first, _play(environment, after_step)) and repeats
    # What making or playing the task has changed, such as a count of episodes, is its state.
    recipe, code = (
        {name: part for name, part in now.items() if earlier.get(name) == part}
        for earlier, now in zip(before, _describe(environment), strict=True)
    )
    if not repeats:
        environment.reopen()  # so that training starts from the task's beginning
    # In few digits, which another processor's rounding leaves alone.
    shown = [f"{x:.5g}" for x in np.cos(np.arange(STEPS)) @ first]
    marks = [recipes.digest(code), recipes.digest(recipe, shown)][: 1 + repeats] if code else []
    return dataclasses.replace(record, recipe=recipe, marks=marks, repeats=repeats)


def _describe(environment: Environment) -> list[dict[str, str]]:
    """Its maker without and with the code in the user's modules, or nothing for a library's."""
    maker = environment.maker
    return [recipes.describe(maker, deep) if maker else {} for deep in (False, True)]


def _same(first: np.ndarray, again: np.ndarray | None) -> bool:
    return again is not None and np.array_equal(first, again)


def _play(environment: Environment, after_step: Callable[[], None]) -> np.ndarray | None:
    """Sums of what each step showed, [STEPS, 3]. None if the task fails, as training will say."""
    lane, shown = rounds.Rounds(Pool([environment]), _STEPS_IN_AN_EPISODE), []
    draws = np.random.default_rng(0).integers(len(environment.action_names), size=STEPS)

    def legal_action(draw: int) -> list[int]:
        if environment.legal is None:
            return [draw]
        allowed = np.flatnonzero(environment.legal).tolist()
        return [allowed[draw % len(allowed)]]

    playing = rounds.play(lane, rounds.Player(map(legal_action, draws.tolist())))
    with seeding.own_generators(0):
        untouched = seeding.global_state()
        for step in range(STEPS):
            try:
                lane.seed({} if step else {0: 0})
                lane.begin()
                before, outcomes = lane.observations[0], next(playing)
            except Exception:
                return None
            features = np.ravel([before, lane.observations[0]])
            seen = np.cos(np.arange(features.size)) @ features
            shown.append([seen, np.sum(outcomes.rewards), len(lane.ended)])
            after_step()
        environment.draws_globally |= seeding.global_state() != untouched
    return np.array(shown, float)
