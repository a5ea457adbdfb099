"""The state after a finished epoch. One rename commits it, and at most three sets of weights are kept."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
from keras import ops

from clogcd.training.checkpoint_files import STATE_FILE, remove_checkpoint_files
from clogcd.utils.errors import InputError
from clogcd.utils.io import DamagedFileError, read_json, write_atomically, write_json
from clogcd.utils.shapes import Number, check_shape

STATE_SHAPE = {
    "history": [
        dict.fromkeys(("stage", "level", "epoch", "steps"), int)
        | dict.fromkeys(("loss", "val_accuracy", "val_balanced_accuracy", "val_loss", "seconds"), Number)
    ],
    "iterations": [dict],
    "stage_best": int,
    "best": int | None,
}


@dataclass
class TrainerState:
    """What the trainer's callbacks share, and what `state.json` stores.

    Attributes:
        history: A row of `history.csv` for each finished epoch.
        iterations: The test scores of each iteration, if they are recorded.
        stage_best: The epoch whose weights start the next stage.
        best: The epoch of the final model.
    """

    history: list[dict[str, Any]] = field(default_factory=list)
    iterations: list[dict[str, Any]] = field(default_factory=list)
    stage_best: int | None = None
    best: int | None = None

    @property
    def retained_epochs(self) -> set[int]:
        """The epochs whose weights may still be needed."""
        return {epoch for epoch in (len(self.history) - 1, self.stage_best, self.best) if epoch is not None}


class CheckpointStore:
    """The weights of the retained epochs, on the device and in `directory`, and the `state` of training.

    Raises:
        InputError: If the stored state is damaged.
    """

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._state_file = directory / STATE_FILE
        self.state = _read_state(self._state_file) if self._state_file.exists() else TrainerState()
        self._snapshots: dict[int, list] = {}
        self._committed_epochs = self.state.retained_epochs

    def retain_weights(self, variables: Sequence) -> None:
        """Keeps the values of `variables` on the device, as those of the last epoch of the history."""
        self._snapshots = {
            epoch: each for epoch, each in self._snapshots.items() if epoch in self.state.retained_epochs
        }
        # Neither back end copies here, and neither changes a tensor that is still referenced.
        self._snapshots[len(self.state.history) - 1] = [ops.stop_gradient(variable.value) for variable in variables]

    def restore_variables(self, kind: str, epoch: int | None, variables: Sequence) -> None:
        """Assigns the `kind` ("weights" or "optimizer") of `epoch` to `variables`.

        Raises:
            InputError: If its file is missing, is corrupt, or does not match `variables`.
        """
        path = self._get_path(kind, epoch)
        try:
            if kind == "weights" and epoch in self._snapshots:
                values = self._snapshots[epoch]
            else:
                with np.load(path) as arrays:
                    values = list(arrays.values())
            for variable, value in zip(variables, values, strict=True):
                variable.assign(value)
        except (BadZipFile, EOFError, ValueError, TypeError, FileNotFoundError) as error:
            raise InputError(
                f"The checkpoint {path} is missing, is corrupt, or is another network's: {error}\n"
                f"Restore it, or delete {self.directory} to train from the start."
            ) from error

    def commit_state(self, optimizer_variables: Sequence) -> None:
        """Writes the retained weights, `optimizer_variables` and `state`, then deletes the files of other epochs."""
        epochs, optimizer_file = self.state.retained_epochs, self._get_path("optimizer", len(self.state.history) - 1)
        contents = {
            self._get_path("weights", epoch): self._snapshots[epoch] for epoch in epochs - self._committed_epochs
        }
        for path, values in (contents | {optimizer_file: optimizer_variables}).items():
            with write_atomically(path) as temporary_path:
                np.savez(temporary_path, *map(np.asarray, values))
        write_json(self._state_file, asdict(self.state))
        self._committed_epochs = epochs
        needed = {self._state_file, optimizer_file, *(self._get_path("weights", epoch) for epoch in epochs)}
        remove_checkpoint_files(self.directory, needed)

    def _get_path(self, kind: str, epoch: int | None) -> Path:
        return self.directory / f"{kind}-{epoch}.npz"


def _read_state(file: Path) -> TrainerState:
    check_shape(file, stored := read_json(file), STATE_SHAPE)
    state = TrainerState(**{name: stored[name] for name in STATE_SHAPE})
    if not state.retained_epochs <= set(range(len(state.history))):
        raise DamagedFileError(file, "it selects an epoch that its history lacks")
    return state
