"""What a function or a trained policy would have done in each row of a log."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from dopamine_gm.acting.state import State
from dopamine_gm.basics.csv_table import column_name
from dopamine_gm.environments import spaces as our_spaces
from dopamine_gm.errors import ConfigError, TaskError, blame_task
from dopamine_gm.logs.columns import MAX_VALUES, Column, key_of, no_column
from dopamine_gm.logs.episodes import Log
from dopamine_gm.trained import rules
from dopamine_gm.trained.policy import Policy

_BLOCK = 4096  # rows


class Choices(NamedTuple):
    actions: Column  # Its words are the log's, and then any that the log never has.
    memory: dict[str, Column]  # what else the choice depended on: the stock of an `EpisodeCVaR` run


def of(name: str, policy: Policy | rules.Function, log: Log) -> Choices:
    if isinstance(policy, Policy):
        return _of_run(name, policy, log)
    coder, takes_step = _Coder(name, log), rules.takes(policy, "step")
    codes = np.empty(len(log.rewards), np.int32)
    with blame_task(f"of the policy {name}."):
        for rows, values in _blocks(log):
            for row, cells in zip(rows.tolist(), values, strict=True):
                seen = _Row(zip(log.observations, cells, strict=True))
                action = policy(seen, step=int(log.steps[row])) if takes_step else policy(seen)
                codes[row] = coder(action, row)
    return Choices(Column(codes, coder.words), {})


class _Row(dict[str, Any]):
    def __missing__(self, name: str) -> Any:
        for title, value in self.items():
            if column_name(title) == column_name(str(name)):
                return value
        remedy = "Correct the policy. For the step, give it a second parameter named step."
        raise no_column("The observation", name, list(self), remedy)


class _Coder:
    """Gives each action its place among `words`."""

    def __init__(self, name: str, log: Log) -> None:
        self._name, self._log, self.words = name, log, list(log.actions.words or ())
        self._places = {key_of(word): place for place, word in enumerate(self.words)}
        self._takes_words = any(isinstance(word, str) for word in self.words)

    def __call__(self, action: Any, row: int) -> int:
        if not self._takes_words and isinstance(action, bool | np.bool_):
            action = action if key_of(action) in self._places else int(action)
        if (key := key_of(action)) not in self._places:
            is_alike = isinstance(action, str if self._takes_words else int | float | np.number)
            if not is_alike or len(self.words) == 2 * MAX_VALUES:
                logged = ", ".join(map(repr, (self._log.actions.words or [])[:20]))
                raise ConfigError(
                    f"{self._name} gave the action {action!r} for {self._log.place(row)}. It must "
                    f"give one as the log writes them: {logged}."
                )
            self._places[key] = len(self.words)
            self.words.append(action)
        return self._places[key]


def _blocks(log: Log) -> Iterator[tuple[np.ndarray, list[tuple[Any, ...]]]]:
    """The numbers of some rows, and the cells of each one's observation."""
    for start in range(0, len(log.rewards), _BLOCK):
        rows = np.arange(start, min(start + _BLOCK, len(log.rewards)))
        cells = (column.take(rows).as_list() for column in log.observations.values())
        yield rows, list(zip(*cells, strict=True)) or [()] * len(rows)


def _of_run(name: str, policy: Policy, log: Log) -> Choices:
    task, predictor, coder = policy.task, policy.predictor, _Coder(name, log)
    for reason, is_so in {
        "stacks frames": policy.info.stack_size > 1,
        "has compound actions": task.action_table.ndim > 1,
        "needs a mask that is not in its observation": task.has_mask and not task.shows_mask,
    }.items():
        if is_so:
            raise ConfigError(
                f"{name} {reason}, which a row of a log cannot give it. Write a function that "
                "calls it, and assess that."
            )
    own_form = _own_form(name, task.own_observations, list(log.observations))
    numbers, stocks = np.empty(len(log.rewards), np.int32), np.zeros(len(log.rewards), np.float32)
    for rows, values in _blocks(log):
        try:
            known = {cells: own_form(cells) for cells in set(values)}
            frames = {
                x: np.asarray(task.encode(y), task.observation_dtype) for x, y in known.items()
            }
            legal = task.has_mask and [task.legal(known[x]["action_mask"]) for x in values]
        except (TaskError, ValueError) as error:
            raise ConfigError(f"{log.name} does not fit {name}: {error.args[0]}") from None
        stacked = np.array([frames[cells] for cells in values])[..., None]
        state = State(stacked, log.steps[rows], legal=np.array(legal, np.uint8) if legal else None)
        if predictor.stock:
            state = state._replace(stock=_stocks(policy, log, rows, state, stocks))
        # One width, so that it is compiled once.
        padded = state.map(lambda x: x[np.resize(np.arange(len(x)), _BLOCK)])
        numbers[rows] = predictor(padded).actions[: len(rows)]
    codes = np.array([coder(task.action_of(index), 0) for index in range(len(task.action_names))])
    memory = {"the policy's stock": Column(stocks.astype(float))} if predictor.stock else {}
    return Choices(Column(codes[numbers], coder.words), memory)


def _stocks(
    policy: Policy, log: Log, rows: np.ndarray, state: State, stocks: np.ndarray
) -> np.ndarray:
    """Fills in `stocks` [N] for those rows, as the logged rewards would have moved them."""
    stock: Any = policy.predictor.stock
    steps, limit = log.steps[rows], 1 if policy.settings.clip_rewards else np.inf
    stocks[rows[steps == 0]] = stock.first(state.map(lambda part: part[steps == 0]))
    for step in np.unique(steps[steps > 0]):
        before = rows[steps == step] - 1
        stocks[before + 1] = stock.after(
            stocks[before], np.clip(log.rewards[before], -limit, limit)
        )
    return stocks[rows]


def _own_form(name: str, space: Any, titles: list[str]) -> Callable[[tuple[Any, ...]], Any]:
    """From a row's cells to an observation of that space.

    A Dict's entry takes the column of its key, or those named KEY_0, KEY_1 and so on. Any other
    space takes all the columns, in their order.
    """
    if isinstance(space, spaces.Dict):
        parts, names = {}, [column_name(title) for title in titles]
        for key, part in space.items():
            stem = column_name(str(key))
            own = [i for i, x in enumerate(names) if stem in (x, x.rstrip("0123456789")[:-1])]
            if not own and _size(part):
                raise no_column("The observation", key, titles, f"{name} needs it.")
            parts[key] = own, _own_form(name, part, [titles[i] for i in own])
        return lambda x: {key: form(tuple(x[i] for i in own)) for key, (own, form) in parts.items()}
    if _size(space) != len(titles):
        raise ConfigError(
            f"{name} takes {_size(space)} numbers, and would be given the columns "
            f"{', '.join(titles)}. Name the right ones, in its order, with --observation."
        )
    if not isinstance(space, spaces.Tuple):
        return lambda cells: np.reshape(cells, space.shape)[()] if cells else None
    ends = np.cumsum([0, *map(_size, space)])
    forms = [
        (a, b, _own_form(name, x, titles[a:b]))
        for x, a, b in zip(space, ends, ends[1:], strict=False)
    ]
    return lambda cells: tuple(form(cells[a:b]) for a, b, form in forms)


def _size(space: Any) -> int:
    return sum(
        math.prod(x.space.shape) for x in our_spaces.entries(space) if x.space.shape is not None
    )
