"""Works out the digest of a run from release 0.1.0, which stored only its gin text.

A report imports no agent, so `release_1.gin` states that release's defaults. Neither file changes
when settings are added: a new setting at its default is no part of a digest.
"""

import functools
from importlib import resources
from typing import Any

from dopamine_gm.config import roles, statements
from dopamine_gm.runs import identity

_EVERY_RUN = ("Runner", "ResumableRunner", "create_agent", "Torso")
_BUNDLED = ("JaxDQNAgent", "create_optimizer")
_BUILT_BY = {
    "gm_dqn": ("GMDQNAgent",),
    "mmdqn": ("MMDQNAgent",),
    "mo_gm_dqn": ("MOGMDQNAgent",),
    "jax_quantile": (
        *_BUNDLED,
        "JaxQuantileAgent",
        "QuantileNetwork",
        "OutOfGraphPrioritizedReplayBuffer",
    ),
    "jax_implicit_quantile": (*_BUNDLED, "JaxImplicitQuantileAgent", "OutOfGraphReplayBuffer"),
}


def digest(config: str) -> str:
    defaults, constants = _release()
    values = statements.expanded(statements.values(config), constants)
    waiting = [*_EVERY_RUN, *_BUILT_BY.get(values.get("create_agent.agent_name", ""), ())]
    if "MMDQNAgent" in waiting and "MMDQNAgent.metric" not in values:
        waiting += ["MMD"] + ["Multiquadric"] * ("MMD.kernel" not in values)
    by_owner: dict[str, list[Any]] = {}
    for name, value in (defaults | values).items():
        by_owner.setdefault(statements.owner(name), []).append(value)
    idle = set(map(statements.owner, defaults))
    while waiting:
        idle.discard(owner := waiting.pop())
        for leaf in statements.leaves(by_owner.pop(owner, [])):
            if isinstance(leaf, statements.Reference):
                waiting.append(statements.owner(f"{leaf.name}.argument"))
    in_use = {name: value for name, value in values.items() if statements.owner(name) not in idle}
    agent = _BUILT_BY.get(values.get("create_agent.agent_name", ""), ())
    for name in [name for name in in_use if statements.owner(name) in agent]:
        if roles.of(name, bases=["Agent"]) & roles.Role.MAY_CHANGE:
            del in_use[name]
    return identity.digest(in_use, defaults)


@functools.cache
def _release() -> tuple[dict[str, Any], dict[str, Any]]:
    """Its defaults, and its constants."""
    stated = statements.values(resources.files(__package__).joinpath("release_1.gin").read_text())
    constants = {f"dopamine_gm.kernels.{n}": v for n, v in stated.items() if statements.is_macro(n)}
    return statements.expanded(stated, {}), constants
