"""Finds masks under any name: files that pair with the images by stem, and whose pixels are a label map."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import numpy as np

from clogcd.data.decoded_image import UnreadableImageError
from clogcd.data.images import read_image
from clogcd.data.index.masks import IMAGE_WORD
from clogcd.data.index.split_names import parse_split_name

MASK_SAMPLE_SIZE = 12
IMAGE_SAMPLE_SIZE = 3
MAX_MASK_VALUES = 16
MAX_SIBLING_DIRECTORIES = 4
SEPARATOR = re.compile(r"[ _.-]+")
# The path of each file by directory and stem.
type FileIndex = dict[str, dict[str, str]]
# The path of each candidate mask's image, or "" if it has none.
type Pairs = dict[str, str]


def find_masks_by_pixels(root: Path, paths: Collection[str]) -> set[str]:
    """Returns the masks among `paths`, which are relative to `root`. Only files that pair with others are opened."""
    index: FileIndex = defaultdict(dict)
    for path in paths:
        directory, _, name = path.rpartition("/")
        index[directory][name.rpartition(".")[0] or name] = path
    masks: set[str] = set()
    for pairs in (*_pair_by_affix(index), *_pair_by_directory(index)):
        paired = sorted(path for path, image in pairs.items() if image)
        if _is_mask_sample(root, paired, [pairs[path] for path in paired]):
            masks.update(pairs)
    return masks


def _pair_by_affix(index: FileIndex) -> Iterator[Pairs]:
    """Yields the files of each prefix or suffix that most images of their directories also occur with."""
    by_stem: dict[str, str] = {}
    for files in index.values():
        by_stem.update({stem: "" if stem in by_stem else path for stem, path in files.items()})
    by_affix: dict[str, Pairs] = defaultdict(dict)
    for files in index.values():
        for stem, path in files.items():
            for separator in SEPARATOR.finditer(stem):
                head, tail = stem[: separator.start()], stem[separator.end() :]
                for base, affix in ((head, f"*{tail}"), (tail, f"{head}*")):
                    if image := files.get(base) or by_stem.get(base):
                        by_affix[re.sub(r"\d+", "0", affix)][path] = image
    derived = {path for pairs in by_affix.values() for path in pairs}
    derived_counts = Counter(path.rpartition("/")[0] for path in derived)
    for pairs in by_affix.values():
        images = set(pairs.values())
        directories = {image.rpartition("/")[0] for image in images}
        if 2 * len(images) > max(2, sum(len(index[name]) - derived_counts[name] for name in directories)):
            yield pairs


def _pair_by_directory(index: FileIndex) -> Iterator[Pairs]:
    """Yields the files below each directory name that repeats most stems of its parent or of a sibling."""
    children = defaultdict(set)
    locations = defaultdict(list)
    for directory in index:
        names = tuple(directory.split("/")) if directory else ()
        for depth, name in enumerate(names):
            children[names[:depth]].add(name)
            locations[name].append((directory, names[:depth], names[depth + 1 :]))
    for name, found in locations.items():
        parents = {parent for _, parent, _ in found}
        siblings = {other for parent in parents for other in _limit_siblings(children[parent])} - {name}
        # Counters restart in each class, so siblings at the first level pair by coincidence.
        if len({tuple(part for part in parent if not parse_split_name(part)) for parent in parents}) < 2:
            siblings = {other for other in siblings if IMAGE_WORD.fullmatch(other.casefold())}
        for sibling in ("", *sorted(siblings)):
            pairs: Pairs = {}
            image_count = 0
            for directory, parent, descendants in found:
                images = index.get("/".join(filter(None, (*parent, sibling, *descendants))), {})
                image_count += len(images)
                pairs.update({path: images.get(stem, "") for stem, path in index[directory].items()})
            if 2 * sum(map(bool, pairs.values())) > max(2, image_count, len(pairs)):
                yield pairs


def _limit_siblings(names: set[str]) -> set[str]:
    """Returns no names for a level that is too wide to be kinds of file, such as patients."""
    return names if len(names) <= MAX_SIBLING_DIRECTORIES else set()


def _is_mask_sample(root: Path, masks: Sequence[str], images: Sequence[str]) -> bool:
    """Whether the sampled `masks` are label maps, not all blank, and most sampled `images` are not."""
    has_foreground = False
    for values in _read_sample(root, masks, MASK_SAMPLE_SIZE):
        if not _is_label_map(values):
            return False
        has_foreground |= bool(np.ptp(values))
    if not has_foreground:
        return False
    results = [_is_label_map(values) for values in _read_sample(root, images, IMAGE_SAMPLE_SIZE)]
    return 2 * sum(results) < len(results)


def _read_sample(root: Path, paths: Sequence[str], count: int) -> Iterator[np.ndarray]:
    """Yields up to 256 pixel rows, as 24-bit colors, of each readable file among `count` evenly spaced `paths`."""
    for position in sorted({(2 * step + 1) * len(paths) // (2 * count) for step in range(count)}):
        try:
            pixels = read_image(root / paths[position])
        except UnreadableImageError:
            continue
        yield pixels[:: len(pixels) // 256 + 1].astype(np.int32) @ np.array([1 << 16, 1 << 8, 1], np.int32)


def _is_label_map(values: np.ndarray) -> bool:
    """Whether `values` has very few colors, or consists of constant regions, as a superpixel map does."""
    colors, counts = np.unique(values, return_counts=True)
    if len(colors) <= MAX_MASK_VALUES:
        return True
    # The background is excluded, as it may fill most of a real image.
    is_foreground = values[:, 1:] != colors[counts.argmax()]
    is_constant = values[:, 1:] == values[:, :-1]
    return bool((is_constant & is_foreground).sum() > 0.9 * is_foreground.sum())
