"""One run of a study, in a process of its own."""

import json
import os
import platform
import sys
import threading
import traceback
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any

from clogcd.utils.errors import InputError, use_command_line_syntax
from clogcd.utils.runtime import disable_heap_trimming


def run_worker(settings: dict[str, Any], log_file: Path) -> str:
    """Trains with `settings`, with the output in `log_file`. Returns the error message, or "" on success."""
    from clogcd.workflows.train import train

    disable_heap_trimming()
    log_file.parent.mkdir(parents=True, exist_ok=True)
    with log_file.open("a", 1, encoding="utf-8") as stream, redirect_stdout(stream), redirect_stderr(stream):
        print(f"Process {os.getpid()} on {platform.node()}")
        try:
            with use_command_line_syntax():
                train(**settings, verbose=True)
        except (InputError, OSError) as error:
            print(f"error: {error}")
            return str(error)
        except Exception as error:  # one failed run must not stop the others
            traceback.print_exc()
            return f"{type(error).__name__}; see {log_file}"
    return ""


def _exit_with_parent() -> None:
    """The study holds the standard input open. If it is killed, an orphan must not keep the run directory's lock."""
    os.read(0, 1)
    os._exit(1)


if __name__ == "__main__":
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    message = run_worker(json.loads(sys.argv[1]), Path(sys.argv[2]))
    print(message)
    sys.exit(bool(message))
