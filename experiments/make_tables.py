"""The papers' tables and figures, from new runs or from the committed records."""

import sys
from pathlib import Path

from paper.command import main

if __name__ == "__main__":
    sys.exit(main(sys.argv[1:], committed_records=Path(__file__).parent / "records"))
