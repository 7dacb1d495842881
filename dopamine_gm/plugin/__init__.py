"""Importing this registers the agents, environments and runner with Dopamine and gin.

It is the only layer that imports Dopamine.
"""

from dopamine_gm.basics import requirement

requirement.check()

from dopamine_gm.plugin import registration  # noqa: E402

registration.install()
