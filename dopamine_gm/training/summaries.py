"""An iteration's scores in TensorBoard, under Dopamine's tags."""

import tensorflow as tf

from dopamine_gm.runs.history import History
from dopamine_gm.training.phases import PHASES


def write_latest(writer: tf.summary.SummaryWriter, history: History) -> None:
    row = history.scores[-1]
    log = history.logs[f"iteration_{row['iteration']}"]
    with writer.as_default(row["iteration"]):
        tf.summary.scalar("Train/AverageStepsPerSecond", row["steps_per_second"])
        for phase in PHASES:
            if count := len(log[f"{phase}_episode_returns"]):
                tf.summary.scalar(f"{phase.title()}/NumEpisodes", count)
                for column in [name for name in row if name.startswith(f"{phase}_return")]:
                    objective = column.removeprefix(f"{phase}_return")
                    tf.summary.scalar(f"{phase.title()}/AverageReturns{objective}", row[column])
    writer.flush()
