"""CLOG-CD on one data set: the same as `clogcd train`."""

import sys

from clogcd.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
