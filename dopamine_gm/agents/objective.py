"""From an agent's arguments to the terms of its loss."""

import functools

from dopamine_gm import metrics
from dopamine_gm.acting.network_predictor import NetworkPredictor
from dopamine_gm.agents.arguments import Arguments
from dopamine_gm.learning import terms
from dopamine_gm.learning.learner import Objective
from dopamine_gm.learning.traces import Trace


def of(agent: Arguments, predictor: NetworkPredictor, has_vector_rewards: bool) -> Objective:
    # The Cramér distance is for scalar returns.
    distance = agent.metric if has_vector_rewards else metrics.Cramer()
    weight = agent.likelihood_weight
    shared = [terms.likelihood(weight), terms.spares(weight, agent.num_actions)] if weight else []
    # The errors in value take no emphasis, which would make the ranking of actions too noisy.
    losses = [*map(terms.emphasised, [terms.distance(agent.metric), *shared])]
    losses += [terms.shortfall(predictor)] if predictor.stock else []
    # A short episode's return has a few sharp modes, which jump as a stock moves, and the log loss
    # would spend the network on those. A replay has too few outcomes to bear a heavier weight.
    grows = bool(predictor.stock and agent.experience)
    value_error = functools.partial(terms.value_error, predictor, agent.value_weight, grows=grows)
    losses += [value_error()] if agent.value_weight else []
    given, rules = (predictor, agent.gamma), (agent.target, agent.update_rule)

    found: list[terms.Term] = []
    # Rollouts keep no frames of later states, so they vary the stock as they play instead.
    if predictor.stock and not agent.experience:
        found.append(terms.Restocked(*given, Trace(), losses, *rules))
    if not found or agent.trace.horizons[-1] > 1:
        found.append(terms.Bellman(*given, agent.trace, losses, *rules))
    if agent.value_weight and agent.trace.horizons[-1] > 1:
        # A single step is less noisy than a trace, and so ranks the actions better.
        found.append(terms.Bellman(*given, Trace(), [value_error(is_one_step=True)], *rules))
    if agent.forecast:
        losses = [*map(terms.emphasised, [terms.distance(distance), *shared])]
        # A forecast is also learned without its clock, for callers that know no step.
        for with_clock in sorted({False, predictor.has_clock}):
            found.append(terms.Forecasting(*given, agent.forecast_trace, losses, with_clock))
    return Objective(found, agent.metric, distance)
