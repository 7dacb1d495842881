"""`dopamine_gm.assess`: reads the logs, asks each policy, and declines or estimates."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import dopamine_gm
from dopamine_gm.analysis import figures
from dopamine_gm.assessment import choosing, estimating
from dopamine_gm.assessment.estimating import Candidate, Estimator
from dopamine_gm.assessment.results import LOGGED, Assessment, Finding
from dopamine_gm.basics import seeding
from dopamine_gm.basics.names import names_a_function
from dopamine_gm.errors import ConfigError, check_flag, check_integer, check_number
from dopamine_gm.logs import episodes
from dopamine_gm.output import console
from dopamine_gm.trained import rules
from dopamine_gm.trained.policy import Policy
from dopamine_gm.trained.run import Run

MAX_POLICIES = 32
# A policy is declined if more of its episodes come to a gap than this, or than half of alpha.
_MOST_IN_GAPS = 0.05


def assess(
    logs: Any,
    policies: Mapping[str, Any],
    alpha: float,
    below: float | None,
    seed: int,
    observation: Sequence[str] | None,
    columns: Mapping[str, str] | None,
    complete: bool,
) -> Assessment:
    check_number("--alpha", alpha, 0, 1)
    check_integer("--seed", seed, 0, 2**32 - 1)
    check_flag("complete", complete)
    if below is not None:
        check_number("--below", below, -math.inf)
    if not isinstance(policies, Mapping) or not 0 < len(policies) <= MAX_POLICIES:
        raise ConfigError(f"policies must map 1 to {MAX_POLICIES} names to runs or functions.")
    if LOGGED in policies:
        raise ConfigError(f"{LOGGED!r} is the name of the log's own row. Give the policy another.")
    loaded = {name: _loaded(name, policy) for name, policy in policies.items()}
    log = episodes.read(logs, observation, columns, complete)
    with seeding.own_generators(seed):
        candidates = {x: Candidate(log, choosing.of(x, y, log)) for x, y in loaded.items()}

    listed = list(candidates.values())
    fitting = estimating.FITS * estimating.rounds_for(log, listed)
    work = fitting + len(listed) * (fitting + estimating.resamples_for(log))
    with console.Bar(desc="The check", total=work, unit="round", leave=False, disable=None) as bar:
        estimator = Estimator(log, listed, (alpha, below), seed, bar.update)
        check = estimator.check()
        real = figures.of_scores(estimator.totals, alpha, below, seed)
        findings = {LOGGED: Finding(real, estimator.totals)}
        for name, candidate in candidates.items():
            bar.set_description(name)
            findings[name] = _finding(estimator, candidate, min(_MOST_IN_GAPS, alpha / 2))
    facts = {
        "logs": log.name,
        "rows": len(log.rewards),
        "episodes": len(log.lengths),
        "cut_off": int((~log.is_whole).sum()),
        "observation": list(log.observations),
        "alpha": alpha,
        "below": below,
        "seed": seed,
    }
    result = Assessment(facts, findings, check)
    if result.doubt:
        console.warn(result.doubt)
    return result


def _finding(estimator: Estimator, policy: Candidate, most_in_gaps: float) -> Finding:
    found = estimator.estimate(policy, most_in_gaps)
    if found.figures:
        return found
    words: Any = policy.choices.actions.words
    places = [
        f"It takes {words[gap.action]!r} {f'where {gap.where}' if gap.where else 'somewhere'}, and "
        f"the log did so in {gap.taken:,} of {len(gap.rows):,} such rows, the first of which is "
        f"{policy.log.place(gap.rows[0])}."
        for gap in policy.gaps[:3]
    ]
    share = f"{found.in_gaps:.0%}"
    reason = f"About {share} of its episodes would come to an action that the log cannot judge."
    return found._replace(declined=" ".join([reason, *places]))


def _loaded(name: str, policy: Any) -> Policy | rules.Function:
    if isinstance(policy, Run):
        return policy.policy
    if isinstance(policy, str | Path):
        if names_a_function(str(policy)):
            return rules.find(str(policy))
        return dopamine_gm.load_policy(policy)
    if not (isinstance(policy, Policy) or callable(policy)):
        raise ConfigError(f"The policy {name} must be a run or a function, and not {policy!r}.")
    return policy
