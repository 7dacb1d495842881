"""What each setting is for, where a run's identity, a smoke run or a loaded policy must know.

A role belongs to an argument of a class, and so to the same argument of its subclasses.
"""

import enum
from collections.abc import Iterable

from dopamine_gm.config import gin_tables, statements


class Role(enum.Flag):
    NONE = 0
    LENGTH = enum.auto()
    DEVICE = enum.auto()  # chooses one
    SPEED = enum.auto()  # how a device is used
    LOGGING = enum.auto()
    RETIRED = enum.auto()  # has no effect, but stored configurations bind it
    GAME = enum.auto()
    SEED = enum.auto()
    ANY_SPELLING = enum.auto()  # of a game, such as 'space_invaders' and 'ALE/SpaceInvaders-v5'
    TASK = enum.auto()  # is needed only to make the environment
    TRAINING = enum.auto()  # is needed only while a run trains
    NETWORK = enum.auto()  # changes what stored weights mean
    # What a smoke run or a timing shortens.
    WARM_UP = enum.auto()
    CAPACITY = enum.auto()
    TARGET_PERIOD = enum.auto()
    DECAY_PERIOD = enum.auto()

    MAY_CHANGE = LENGTH | DEVICE | SPEED | LOGGING | RETIRED  # as a run resumes


_ALL = "*"
_LEARNING = {
    "summary_writing_frequency": Role.LOGGING,
    "summary_writer": Role.TRAINING,
    "min_replay_history": Role.WARM_UP,
    "replay_capacity": Role.CAPACITY,
    "target_update_period": Role.TARGET_PERIOD,
    "epsilon_decay_period": Role.DECAY_PERIOD,
    **dict.fromkeys(["torso", "network", "representation", "forecast", "units"], Role.NETWORK),
    **dict.fromkeys(["vmin", "vmax", "wide_range"], Role.NETWORK),
}
_ROLES = {
    # Stored digests leave these two out whoever takes them, as a sweep varies both.
    _ALL: {"game": Role.GAME, "seed": Role.SEED},
    "Runner": {
        **dict.fromkeys(["num_iterations", "training_steps", "evaluation_steps"], Role.LENGTH),
        **dict.fromkeys(["log_every_n", "logging_file_prefix", "use_legacy_logger"], Role.LOGGING),
        **dict.fromkeys(["fine_grained_print_to_console", "checkpoint_file_prefix"], Role.LOGGING),
        "create_environment_fn": Role.TASK,
    },
    "ResumableRunner": {
        "device": Role.DEVICE,
        "deterministic_ops": Role.SPEED,
        "save_minutes": Role.LOGGING,
        "check_steps": Role.LOGGING,
        "callbacks": Role.LOGGING | Role.TRAINING,
    },
    "create_runner": {"schedule": Role.LENGTH},
    "create_agent": {"debug_mode": Role.LOGGING},
    "Agent": _LEARNING
    | {"tf_device": Role.DEVICE, "jit_compile": Role.SPEED, "jit_hidden": Role.SPEED},
    "JaxDQNAgent": _LEARNING,
    "OutOfGraphReplayBuffer": {
        "replay_capacity": Role.CAPACITY,
        **dict.fromkeys(["checkpoint_duration", "keep_every"], Role.LOGGING),
    },
    "Environment": {_ALL: Role.TASK},
    "AtariEnvironment": {"game": Role.ANY_SPELLING},
    "MinAtarEnvironment": {"game": Role.ANY_SPELLING},
    "GymnasiumEnvironment": {"own_actions": Role.RETIRED, "never_ends": Role.NETWORK},
    "EpisodeCVaR": {"stock_width": Role.NETWORK},
    "clip_for_game": {"game": Role.ANY_SPELLING},
    **{owner: {_ALL: Role.NETWORK} for owner in ("Torso", "CategoricalHead", "Units")},
    **{owner: {_ALL: Role.LOGGING} for owner in ("Logger", "CollectorDispatcher", "Collector")},
}


def of(name: str, bases: Iterable[str] = ()) -> Role:
    """Of 'Owner.argument'. `bases` name the owner's, for a reader that has not imported it."""
    if statements.is_macro(name):
        return Role.NONE
    owner = gin_tables.configurable(name.rpartition(".")[0])
    classes = [
        _ALL,
        statements.owner(name),
        *bases,
        *(x.__name__ for x in getattr(owner, "__mro__", ())),
    ]
    role = Role.NONE
    for table in filter(None, map(_ROLES.get, classes)):
        role |= table.get(name.rpartition(".")[2], Role.NONE) | table.get(_ALL, Role.NONE)
    return role


def having(role: Role, names: Iterable[str]) -> list[str]:
    """Those of the names that have any part of that role."""
    return [name for name in names if of(name) & role]
