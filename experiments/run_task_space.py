"""The task-space curriculum as its paper runs it: VGG16 and five folds. Any `clogcd train` option overrides."""

import sys

from clogcd.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", "--method", "task-space", "--net", "vgg16", "--folds", "5", *sys.argv[1:]]))
