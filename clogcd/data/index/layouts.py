"""Derives the class, split, patient and fold of each image directory from its path."""

import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import partial
from itertools import takewhile

from clogcd.data.index.class_levels import find_class_level
from clogcd.data.index.split_directories import Directory, SplitDirectories, build_tree, find_split_directories
from clogcd.data.index.split_names import GENERIC_WORD, parse_split_name, tokenize_name
from clogcd.utils.errors import InputError, format_names, format_option

UNLABELED_NAME = re.compile(r"pred|unlabel|infer|submi", re.IGNORECASE)


@dataclass
class Layout:
    """The meaning of a directory tree.

    Attributes:
        records: The `label`, `split`, `patient` and `fold` of each directory that is inside a class.
        class_parents: The directories in which every subdirectory should be a class or contain the classes.
        headings: The directory level that names the patient, if one does.
    """

    records: dict[Directory, dict[str, str]] = field(default_factory=dict)
    class_parents: set[Directory] = field(default_factory=set)
    headings: dict[str, str] = field(default_factory=dict)


def infer_layout(directories: Collection[Directory], ignore_split: bool = False) -> Layout:
    """Infers what each level of a directory tree means.

    Args:
        directories: The components of each directory that holds images, relative to the root.
        ignore_split: Whether to accept split directories that only some of the classes have.

    Returns:
        The layout. Directories that are in no class have no record.

    Raises:
        InputError: If the layout is inconsistent or ambiguous.
    """
    found = find_split_directories(directories)
    depths = {
        directory: [
            depth for depth in range(found.wrapper_depth, len(directory)) if directory[: depth + 1] not in found.splits
        ]
        for directory in directories
        if len(directory) > found.wrapper_depth
    }
    splits = {directory: found.get_split(directory) if found.splits else "" for directory in depths}
    if found.splits:
        for directory in _find_unlabeled_directories(found, splits, ignore_split):
            del depths[directory]
        _remove_inner_wrappers(found, depths)
    names = {
        directory: tuple(directory[depth] for depth in level_depths)
        for directory, level_depths in depths.items()
        if level_depths
    }
    layout = Layout()
    if not names:
        return layout
    top_splits = {(components[0], splits[directory]) for directory, components in names.items()}
    is_split_by_top = len(top_splits) == len(dict(top_splits)) and len({split for _, split in top_splits}) > 1
    is_above_split = any(len(directory) == found.wrapper_depth + 2 for directory in found.splits)
    level = find_class_level(set(names.values()), is_split_by_top, is_above_split)
    for directory, components in names.items():
        if len(components) > level.label:
            record = layout.records[directory] = {"label": components[level.label], "split": splits[directory]}
            if level.patient is not None:
                record["patient"] = components[level.patient]
                layout.headings.setdefault("patient", f"directory level {depths[directory][level.patient] + 1}")
            if level.fold is not None:
                record["fold"] = components[level.fold]
            if level.label == 0:
                layout.class_parents.add(directory[: depths[directory][0]])
    if not found.splits:  # a wrapper with an empty sibling is one of two classes
        layout.class_parents.update(
            parent[:depth] for parent in set(layout.class_parents) for depth in range(len(parent))
        )
    return layout


def _find_unlabeled_directories(
    found: SplitDirectories, splits: dict[Directory, str], ignore_split: bool
) -> list[Directory]:
    """Returns the directories such as `seg_pred` beside the splits, and rejects all others that have no split."""
    is_top_level = any(len(directory) == found.wrapper_depth + 1 for directory in found.splits)
    unlabeled = []
    for directory in sorted(directory for directory, split in splits.items() if not split):
        name, *inner_names = directory[found.wrapper_depth :]
        if UNLABELED_NAME.search(name) and is_top_level and all(_is_wrapper_name(inner, name) for inner in inner_names):
            unlabeled.append(directory)
        elif is_top_level or not ignore_split:
            examples = format_names(sorted(map("/".join, found.splits))[:4])
            location = "/".join(directory[: found.wrapper_depth + 1] if is_top_level else directory)
            advice = "" if is_top_level else f", or pass {format_option('ignore_split', True)}"
            raise InputError(
                f"There are split directories ({examples}), and also images in {location!r}. "
                f"Move those into one of them, or out of the data set{advice}."
            )
    return unlabeled


def _remove_inner_wrappers(found: SplitDirectories, depths: dict[Directory, list[int]]) -> None:
    """Removes from `depths` the single directories between a split directory and its classes."""
    members = defaultdict(list)
    for directory, level_depths in depths.items():
        if level_depths and directory[: level_depths[0]] in found.splits:
            members[directory[: level_depths[0]]].append(directory)
    chains, branches = {}, {}
    for split_directory, directories in members.items():
        tree = build_tree([tuple(directory[depth] for depth in depths[directory]) for directory in directories])
        chain: Directory = ()
        while len(tree.get(chain, ())) == 1:
            chain = (*chain, *tree[chain])
        chains[split_directory], branches[split_directory] = chain, tree.get(chain, set())
    if not chains:
        return
    reference = max(members, key=lambda directory: (found.splits[directory] == "train", len(members[directory])))
    common_count = 0
    if len(chains) > 1 and branches[reference]:
        common_count = len(list(takewhile(lambda names: len(set(names)) == 1, zip(*chains.values(), strict=False))))
    for split_directory, chain in chains.items():
        # A split may hold one class or one patient: a wrapper is above the names that the splits share.
        others = [other for other in chains if other != reference] if split_directory == reference else [reference]
        shared = {name for other in others for name in (*branches[other], *chains[other][-1:])}
        if split_directory != reference and branches[reference] & set(chain):
            count = next(index for index, name in enumerate(chain) if name in branches[reference])
        elif branches[split_directory] & shared:
            count = len(chain)
        else:
            generic = takewhile(partial(_is_wrapper_name, parent=split_directory[-1]), chain)
            count = max(common_count, len(list(generic)))
        for directory in members[split_directory]:
            del depths[directory][:count]


def _is_wrapper_name(name: str, parent: str) -> bool:
    is_generic = all(re.fullmatch(GENERIC_WORD, token) for token in tokenize_name(name))
    parsed = parse_split_name(name)
    return name.casefold() == parent.casefold() or is_generic or (parsed is not None and not parsed.qualifiers)
