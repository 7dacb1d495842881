"""Environments on ale-py, MinAtar and gymnasium, with the interface that Dopamine expects."""

from dopamine_gm.environments import toy
from dopamine_gm.environments.atari import AtariEnvironment
from dopamine_gm.environments.base import Environment
from dopamine_gm.environments.gym import GymnasiumEnvironment
from dopamine_gm.environments.minatar import MinAtarEnvironment

__all__ = ["AtariEnvironment", "Environment", "GymnasiumEnvironment", "MinAtarEnvironment"]

toy.register()
