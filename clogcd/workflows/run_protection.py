"""Keeps training from replacing or deleting a user's work in an unfinished run directory."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from clogcd.utils.io import observe_writes
from clogcd.utils.outputs import CHECKSUM_FILE, OutputDirectory

SETUP_FILES = ("config.json", "audit.json", "split.csv", "left_out.csv", "subclasses.csv", "hard_subclasses.csv")
RESULT_FILES = (
    *("history.csv", "model.keras", "seen.npz", "reference.npz", "embeddings.npz", "report.html", "folds.csv"),
    *("predictions.csv", "val_predictions.csv", "case_predictions.csv", "label_issues.csv", "failure_slices.csv"),
)


def check_run_outputs(directories: Sequence[Path], is_resuming: bool) -> None:
    """Raises InputError if training would replace a user's work in one of the unfinished `directories`.

    Args:
        directories: The run's directory and its folds'. Those without checksums, as in format 1, are not checked;
            their files are backed up when they are replaced.
        is_resuming: Whether `SETUP_FILES` are kept.
    """
    for directory in directories:
        if (output := OutputDirectory(directory, "train")).has_checksums:
            output.check_replaceable(RESULT_FILES if is_resuming else (*SETUP_FILES, *RESULT_FILES))


def remove_attempt(directory: Path, folds: Sequence[Path]) -> None:
    """Deletes the setup of an attempt in `directory` and `folds` that ended before its first epoch."""
    for path in (directory, *folds):
        names = [name for name in SETUP_FILES if (path, name) != (directory, "config.json")]
        OutputDirectory(path, "train").back_up_protected_files(names)
        for name in names:
            (path / name).unlink(missing_ok=True)
    for fold in folds:
        (fold / CHECKSUM_FILE).unlink(missing_ok=True)
        with suppress(OSError):  # it holds other files
            fold.rmdir()


@contextmanager
def protect_run_files(directory: Path, is_resuming: bool) -> Iterator[None]:
    """Records the files that the block writes in `directory`, and backs up those that a user edits meanwhile.

    If `is_resuming`, config.json is updated with its other keys kept, so it needs no backup.
    """

    def prepare_write(source: Path, path: Path) -> None:
        if not path.is_relative_to(directory) or "checkpoints" in path.relative_to(directory).parts:
            return
        output = OutputDirectory(path.parent, "train")
        # history.csv grows by a row for each epoch.
        is_extended = path.suffix == ".csv" and path.is_file() and source.read_bytes().startswith(path.read_bytes())
        if not is_extended and not (is_resuming and path.name == "config.json"):
            output.back_up_protected_files([path.name])
        output.record_checksums({path.name: source})

    with observe_writes(prepare_write):
        yield
