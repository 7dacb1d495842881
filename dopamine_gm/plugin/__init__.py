"""Importing this registers the agents, environments and runner with Dopamine and gin.

It is the only layer that imports Dopamine.
"""

from dopamine_gm import moved
from dopamine_gm.plugin import registration

__getattr__ = moved.names_of("plugin")

registration.install()
