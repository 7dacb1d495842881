"""Gin has no arithmetic, so this lets one number set a run's length and its schedules together."""

import gin

from dopamine_gm.errors import check_integer, check_number


@gin.configurable
def share_of_run(total_steps: int = gin.REQUIRED, share: float = 1.0) -> int:
    """That share of a run's steps. Give each use a scope, as in `@exploration/share_of_run()`."""
    check_integer("total_steps", total_steps)
    check_number("share_of_run.share", share)
    return max(1, round(total_steps * share))
