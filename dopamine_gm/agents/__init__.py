"""The interface of every agent, the registry, and our agents, which only assemble parts."""

from dopamine_gm.acting.actor import Actor
from dopamine_gm.acting.state import Outcomes
from dopamine_gm.agents.interface import Agent, AgentInfo
from dopamine_gm.agents.registry import Request, register_agent

__all__ = ["Actor", "Agent", "AgentInfo", "Outcomes", "Request", "register_agent"]
