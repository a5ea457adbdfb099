"""Saves finished epochs, and restores the last one."""

import time
from pathlib import Path

import keras
import pandas as pd

from clogcd.training.checkpoints import CheckpointStore
from clogcd.training.optimizers import get_inner_optimizer
from clogcd.utils.io import write_csv


class CheckpointWriter(keras.callbacks.Callback):
    """Retains each epoch's weights on the device, and commits them with the optimizer and the state on a timer.

    Args:
        checkpoints: Where they are written.
        history_file: A CSV file for the committed history, if any.
        interval_seconds: The minimum time between commits. The last epoch is always committed.
    """

    def __init__(self, checkpoints: CheckpointStore, history_file: Path | None, interval_seconds: float) -> None:
        super().__init__()
        self.checkpoints, self.history_file, self.interval_seconds = checkpoints, history_file, interval_seconds
        self._commit_time, self._is_committed = time.monotonic(), True

    def restore_last_epoch(self) -> None:
        """Loads the last committed epoch into the model, if there is one."""
        if epoch_count := len(self.checkpoints.state.history):
            self.checkpoints.restore_variables("weights", epoch_count - 1, self.model.checkpoint_variables)
            optimizer = get_inner_optimizer(self.model.optimizer)
            self.checkpoints.restore_variables("optimizer", epoch_count - 1, optimizer.variables)
            self._write_history()

    def on_epoch_end(self, epoch: int, logs: dict | None = None) -> None:
        self.checkpoints.retain_weights(self.model.checkpoint_variables)
        self._is_committed = False
        if time.monotonic() - self._commit_time >= self.interval_seconds:
            self._commit_epoch()

    def on_train_end(self, logs: dict | None = None) -> None:
        if not self._is_committed:
            self._commit_epoch()

    def _commit_epoch(self) -> None:
        self.checkpoints.commit_state(get_inner_optimizer(self.model.optimizer).variables)
        self._write_history()
        self._commit_time, self._is_committed = time.monotonic(), True

    def _write_history(self) -> None:
        if self.history_file:
            write_csv(self.history_file, pd.DataFrame(self.checkpoints.state.history))
