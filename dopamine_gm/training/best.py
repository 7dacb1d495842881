"""How an iteration's episodes are valued, to choose the `best` weights."""

from collections.abc import Callable, Sequence

import numpy as np

from dopamine_gm import risk
from dopamine_gm.agents import Agent
from dopamine_gm.distributions import Particles


def criterion(agent: Agent) -> Callable[[Sequence[float]], float] | None:
    """The agent's own risk measure of some scores, or None where that is their mean."""
    measure = agent.predictor().measure
    measure = measure.risk if isinstance(measure, risk.WeightedSum) else measure
    if isinstance(measure, risk.Mean | risk.ParetoDominance):
        return None
    if isinstance(measure, risk.EpisodeCVaR):
        measure = risk.CVaR(measure.alpha)

    def value(scores: Sequence[float]) -> float:
        particles = Particles(np.array(scores, np.float32)[None, None])
        try:
            return np.asarray(measure(particles)).item()
        except AttributeError:  # A user's measure may be written for mixtures alone.
            return np.asarray(measure(particles.as_mixture())).item()

    try:
        value([0.0, 1.0])
    except Exception:  # It may also compare actions, and then says nothing of one sample.
        return None
    return value
