"""The interface of every agent, and the parts of ours. Nothing here touches a task or a file."""

from dopamine_gm import moved
from dopamine_gm.agents.actor import Actor
from dopamine_gm.agents.interface import Agent, AgentInfo, Outcomes
from dopamine_gm.agents.registry import Request, register_agent

__all__ = ["Actor", "Agent", "AgentInfo", "Outcomes", "Request", "register_agent"]
__getattr__ = moved.names_of("agents")
