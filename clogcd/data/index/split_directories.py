"""Finds the train, validation and test directories in image paths, at any level."""

import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass

from clogcd.data.index.dataset_index import SPLIT_ALIASES
from clogcd.data.index.split_names import is_split_level, map_split_names, parse_sibling_names, parse_split_name
from clogcd.utils.errors import InputError, format_names, format_option
from clogcd.utils.text import get_natural_sort_key

type Directory = tuple[str, ...]
FOLD_NAME = re.compile(r".*fold[\W_]*\d+|\d+[\W_]*fold|(cv|split|seed|run|repeat)[\W_]*\d+", re.IGNORECASE)


@dataclass
class SplitDirectories:
    """The split of each split directory, and the number of wrapper directories above the first branching."""

    splits: dict[Directory, str]
    wrapper_depth: int

    def get_split(self, directory: Directory) -> str:
        """Returns the split of the images in `directory`, or "". Of nested splits, the held-out one applies."""
        found = {self.splits.get(directory[:depth]) for depth in range(1, len(directory) + 1)}
        return next((split for split in ("test", "val", "train") if split in found), "")


def build_tree(directories: Collection[Directory]) -> dict[Directory, set[str]]:
    """Returns the names of the subdirectories of each ancestor of `directories`."""
    tree = defaultdict(set)
    for directory in directories:
        for depth, name in enumerate(directory):
            tree[directory[:depth]].add(name)
    return dict(tree)


def find_split_directories(directories: Collection[Directory]) -> SplitDirectories:
    """Finds the split directories among the ancestors of `directories`.

    Args:
        directories: The components of each directory that holds images.

    Returns:
        The split directories; there may be none.

    Raises:
        InputError: If several cross-validation folds each have split directories.
    """
    tree = build_tree(directories)
    top: Directory = ()
    while len(names := tree.get(top, set())) == 1 and (*top, *names) in tree:
        top = (*top, *names)
    parents = [parent for parent, names in tree.items() if _divides_images(parent, names, tree, parent == top)]
    # Below the top, one directory may hold only one split: `a/train`, `b/test`.
    levels = defaultdict(set)
    for parent, names in tree.items():
        if len(parent) > len(top) and top not in parents:
            levels[len(parent)].update(names)
    for depth, names in levels.items():
        # `a/test/1.png` beside `a/2.png` is a split too.
        tested = [parent for parent in tree if len(parent) == depth and "test" in map(str.lower, tree[parent])]
        is_partial = len(tested) > 1 and any(parent in directories or len(tree[parent]) > 1 for parent in tested)
        if is_partial or any(len(parent) == depth for parent in parents) or _has_training_and_held_out(names):
            known = map_split_names(names).keys()
            parents += [parent for parent in tree if len(parent) == depth and not known.isdisjoint(tree[parent])]
    names_to_splits = map_split_names(name for parent in parents for name in tree[parent])
    splits = {
        (*parent, name): names_to_splits[name] for parent in parents for name in tree[parent] if name in names_to_splits
    }
    if not splits and (depth := next((i for i, name in enumerate(top) if name.lower() in SPLIT_ALIASES), -1)) >= 0:
        return SplitDirectories({top[: depth + 1]: SPLIT_ALIASES[top[depth].lower()]}, depth)
    folds = {"/".join(parent) for parent in parents if any(map(FOLD_NAME.fullmatch, parent[len(top) :]))}
    if len(folds) > 1:
        examples = format_names(sorted(folds, key=get_natural_sort_key)[:3])
        raise InputError(
            f"The directories {examples} are cross-validation folds, each with its own split of the images. "
            f"Pass one of them as {format_option('dataset')}, or list the images of one in a label table."
        )
    return SplitDirectories(splits, len(top))


def _divides_images(parent: Directory, names: set[str], tree: dict[Directory, set[str]], is_top: bool) -> bool:
    """Whether the subdirectories `names` of `parent` are splits rather than classes."""
    splits = map_split_names(names)
    if not splits:
        return False
    if not is_top:
        return len(set(splits.values())) > 1 and is_split_level(names)
    contents = {name: tree.get((*parent, name), set()) for name in splits}
    training = [name for name in splits if splits[name] == "train"]
    held_out = [name for name in splits if splits[name] != "train"]
    if any(contents.values()):
        shares_classes = any(contents[first] & contents[second] for first in training for second in held_out)
        return is_split_level(names) or shares_classes
    qualifiers = {name: parsed.qualifiers for name, parsed in parse_sibling_names(names).items()}
    has_pair = any(qualifiers[first] == qualifiers[second] for first in training for second in held_out)
    return has_pair or any(map(_is_unqualified, training)) or all(name.lower() in SPLIT_ALIASES for name in names)


def _has_training_and_held_out(names: set[str]) -> bool:
    return {"train"} < set(map_split_names(names).values()) and is_split_level(names)


def _is_unqualified(name: str) -> bool:
    return (parsed := parse_split_name(name)) is not None and not parsed.qualifiers
