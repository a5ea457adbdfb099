"""Each command and each Python entry point from a cold start, on a few brain images and on many."""

import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.processes import time_call
from clogcd.data.dataset import load_dataset
from clogcd.presets import resolve_config

IMAGE_COUNTS = (30, 600)
SHORT_RUN_FLAGS = "--total-epochs 1 --image-size 64 --cache-dir cache"
LOAD_ARRAYS = """
import clogcd, numpy as np, pathlib, PIL.Image
files = sorted(pathlib.Path("images").glob("*/*"))
x = np.stack([PIL.Image.fromarray(clogcd.read_image(file)).resize((64, 64)) for file in files])
y = [file.parent.name for file in files]
"""
COMMANDS = {
    "audit": "audit --dataset images --cache-dir cache",
    "train --dry-run": "train --dataset images --cache-dir cache --dry-run",
    "train, one epoch at 64 px": f"train --dataset images --method baseline {SHORT_RUN_FLAGS}",
    "compare, two such runs": f"compare --dataset images --methods blend --seeds 1 {SHORT_RUN_FLAGS}",
    "predict": "predict run images --out predictions.csv",
    "evaluate": "evaluate run --dataset images --cache-dir cache",
}
PROGRAMS = {
    "Run.predict": "import clogcd; clogcd.Run('run').predict('images')",
    "fit, one epoch at 64 px": LOAD_ARRAYS
    + "clogcd.fit('resnet50', x, y, validation_data=(x[::5], y[::5]), method='baseline', epochs=1)",
    "ClassDecomposer.fit at 64 px": LOAD_ARRAYS + "clogcd.ClassDecomposer(features='maps', epochs=8).fit(x, y)",
}
FIXED_SIZE_COMMANDS = {
    "--help": "--help",
    "predict, one image": "predict run one",
    "fetch, already there": "fetch --net resnet50",
    "export savedmodel": "export run --format savedmodel --out saved",
    "export onnx": "export run --format onnx --out model.onnx",
}


def time_interfaces(directory: Path, run: Path) -> None:
    """Prints each interface's seconds on samples of the brain data in `directory`, with the finished `run`."""
    rows = load_dataset(resolve_config(dataset="brain", data_dir=directory).data).rows
    files = {file.name: file for file in directory.resolve().rglob("*")}
    with tempfile.TemporaryDirectory() as temporary_directory:
        working_directories = [Path(temporary_directory, str(count)) for count in IMAGE_COUNTS]
        for working_directory, count in zip(working_directories, IMAGE_COUNTS, strict=True):
            for row in rows.iloc[np.random.default_rng(0).permutation(len(rows))[:count]].itertuples():
                (working_directory / "images" / row.label).mkdir(parents=True, exist_ok=True)
                shutil.copy(files[Path(row.path).name], working_directory / "images" / row.label)
            (working_directory / "one").mkdir()
            shutil.copy(files[Path(rows.path.iloc[0]).name], working_directory / "one")
            (working_directory / "run").symlink_to(run.resolve())
        print(f"  seconds on {IMAGE_COUNTS[0]} and on {IMAGE_COUNTS[1]} images")
        for name, command in COMMANDS.items():
            _time_program(name, ["-m", "clogcd", *command.split()], working_directories)
        for name, program in PROGRAMS.items():
            _time_program(name, ["-c", program], working_directories)
        for name, command in FIXED_SIZE_COMMANDS.items():
            _time_program(name, ["-m", "clogcd", *command.split()], working_directories[:1])
        _time_program(
            "make_tables.py --no-train",
            [str(Path(__file__).parents[1] / "make_tables.py"), "--no-train"],
            working_directories[:1],
        )


def _time_program(name: str, arguments: list[str], working_directories: list[Path]) -> None:
    call = partial(subprocess.run, [sys.executable, *arguments], check=True, capture_output=True)
    print(
        f"  {name}:",
        *(f"{time_call(partial(call, cwd=working_directory)):.1f}" for working_directory in working_directories),
        flush=True,
    )
