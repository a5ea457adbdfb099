"""Logs the progress of training."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from clogcd.curriculum.plan import Plan
from clogcd.training.callbacks.base import DataclassCallback
from clogcd.training.checkpoints import TrainerState
from clogcd.utils.progress import format_duration, logger, report_progress


@dataclass(eq=False)
class ProgressLogger(DataclassCallback):
    """Reports each step, and logs a line for each epoch with the remaining time."""

    plan: Plan
    state: TrainerState
    image_sizes: Sequence[tuple[int, ...]]

    def on_train_batch_end(self, batch: int, logs: dict | None = None) -> None:
        epoch, step_count, stages = len(self.state.history), self.params["steps"], self.plan.stages
        stage_index = self.plan.timeline[epoch][0]
        note = f"stage {stage_index + 1}/{len(stages)} (g{stages[stage_index].level}), epoch {epoch + 1}"
        report_progress("Training", epoch * step_count + batch + 1, self.plan.epoch_count * step_count, note)

    def on_epoch_end(self, epoch: int, logs: dict | None = None) -> None:
        history, pixel_counts = self.state.history, np.prod(self.image_sizes, axis=1)
        seconds_per_pixel = [row["seconds"] for row in history] / pixel_counts[: len(history)]
        remaining = float(np.median(seconds_per_pixel[-5:]) * pixel_counts[len(history) :].sum())
        row = history[-1]
        logger.info(
            "Epoch %d/%d  stage %d  g%d  loss %.3f  validation accuracy %.1f%%, balanced %.1f%%  %s left",
            *(row["epoch"], self.plan.epoch_count, row["stage"], row["level"], row["loss"]),
            *(100 * row["val_accuracy"], 100 * row["val_balanced_accuracy"], format_duration(remaining)),
        )
