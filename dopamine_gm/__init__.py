"""Distributional reinforcement learning for Dopamine: GM-DQN and MMDQN.

Importing this package loads nothing heavy. `import dopamine_gm.plugin` registers the agents.
"""

__version__ = "0.1.0"
