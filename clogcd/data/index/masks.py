"""Separates segmentation masks from images, by their names and by pairing them with the images."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from clogcd.data.index.split_names import parse_split_name, tokenize_name

MASK_HINT = re.compile(r"mask|seg|gt|label|annot|truth", re.IGNORECASE)
MASK_WORD = re.compile(r"\w*masks?|segs?|segmentations?|gts?|label(s|maps?)?|annot(s|ations?)?|(ground)?truths?|ground")
IMAGE_WORD = re.compile(r"images?|imgs?|im|originals?|raw|inputs?|scans?|frames?")
# `with_mask` and `No Mask` are classes.
CLASS_WORD = re.compile(r"(with(out)?|no[nt]?|un|incorrect|wearing)(masks?)?")
# These are also class names: segmented neutrophils, face masks.
AMBIGUOUS_NAME = re.compile(r"(.*[\W_])?(mask|seg|gt|label)", re.IGNORECASE)


@dataclass
class MaskSearch:
    """The masks' paths, the directories that hold either masks or a class, and those above masks found by pixels."""

    masks: set[str] = field(default_factory=set)
    undecided_directories: list[str] = field(default_factory=list)
    directory_names: set[str] = field(default_factory=set)


def is_mask_name(name: str) -> bool:
    """Whether a directory `name` has a word for masks, and is not a class name such as `without_mask` or `label_1`."""
    if not MASK_HINT.search(name):
        return False
    tokens = tokenize_name(name)
    words = [token for token in tokens if token not in ("ground", "label") or token == tokens[-1] == "label"]
    return any(map(MASK_WORD.fullmatch, words)) and not any(map(CLASS_WORD.fullmatch, tokens))


def find_masks(paths: Collection[str], other_files: Iterable[str] = ()) -> MaskSearch:
    """Finds the masks among image files.

    Args:
        paths: The relative paths of all image files.
        other_files: The files of other formats, which a mask may also belong to.

    Returns:
        The masks. The files of an undecided directory are not among them.
    """
    search = MaskSearch()
    if not any(map(MASK_HINT.search, paths)):
        return search
    _search_directory([tuple(path.split("/")) for path in paths], 0, True, search)
    remaining = [path for path in paths if path not in search.masks]
    search.masks.update(_find_mask_files(remaining, other_files))
    return search


def _search_directory(files: list[tuple[str, ...]], depth: int, may_hold_classes: bool, search: MaskSearch) -> None:
    """Classifies the subdirectories of the directory that holds `files`, then searches the remaining ones."""
    children = defaultdict(list)
    for file in files:
        children[file[depth] if len(file) > depth + 1 else ""].append(file)
    candidates = [name for name in children if is_mask_name(name)]
    others = [name for name in children if name not in candidates]
    if any(MASK_HINT.search(name) and any(map(CLASS_WORD.fullmatch, tokenize_name(name))) for name in others):
        candidates = [name for name in candidates if "masks" in tokenize_name(name) and "masks" not in str(others)]
    has_image_directory = any(IMAGE_WORD.fullmatch(token) for name in others for token in tokenize_name(name))
    is_class_level = may_hold_classes and not has_image_directory
    images = [file[depth:] for name in others for file in children[name]] if candidates else []
    has_classes = len({file[:-1] for file in images}) > 1 or others == [""]
    for name in candidates:
        is_plain = name.casefold() in ("mask", "masks")
        if not images:  # a wrapper, or classes such as `cloth mask` and `surgical mask`
            is_masks = is_plain and not may_hold_classes
        elif name.casefold() == "masks":
            is_masks = True
        else:
            paired, uniquely_paired = _measure_pairing([file[depth:] for file in children[name]], images)
            is_ambiguous = is_class_level and bool(AMBIGUOUS_NAME.fullmatch(name))
            # Beside a single class, equal counters would pair by coincidence.
            is_masks = (uniquely_paired * has_classes if is_ambiguous else paired) >= 0.5
            if not is_masks and MASK_WORD.fullmatch(tokenize_name(name)[-1]):
                is_masks = not is_class_level and (is_plain or has_image_directory or "" in children)
                if is_class_level and (name.casefold() in ("mask", "gt", "label") or not is_ambiguous):
                    search.undecided_directories.append("/".join(children[name][0][: depth + 1]))
        if is_masks:
            search.masks.update("/".join(file) for file in children.pop(name))
    children.pop("", None)
    for name, members in children.items():
        if any(len(file) > depth + 2 for file in members):
            is_wrapper = len(children) == 1 or parse_split_name(name) is not None
            _search_directory(members, depth + 1, may_hold_classes and is_wrapper, search)


def _measure_pairing(masks: list[tuple[str, ...]], images: list[tuple[str, ...]]) -> tuple[float, float]:
    """Returns the fractions of `masks` that have an image of their stem, and that have it in only one directory."""
    if split := parse_split_name(masks[0][0]):  # `seg_train` holds no masks of `pred`
        images = [file for file in images if (other := parse_split_name(file[0])) and other.split == split.split]
    directories = defaultdict(set)
    for file in images:
        directories[_remove_role_words(_get_stem(file[-1]))].add(file[:-1])
    paired = uniquely_paired = 0
    sample = masks[:: max(1, len(masks) // 200)]
    for file in sample:
        stem = _get_stem(file[-1])
        keys = (_remove_role_words(stem), *_list_image_keys(stem))
        found = next((directories[key] for key in keys if key in directories), set())
        mirrored = {directory for directory in found if set(file[1:-1]) <= {*directory, file[0]}}
        found = mirrored if mirrored or stem.isdigit() else found
        paired += bool(found)
        uniquely_paired += len(found) == 1
    return paired / len(sample), uniquely_paired / len(sample)


def _find_mask_files(paths: list[str], other_files: Iterable[str]) -> list[str]:
    """Returns the paths such as `x_mask.png`, `mask_x.png` and `x-gt_2.png` whose image `x` exists."""
    keys = {path: found for path in paths if (found := _list_image_keys(_get_stem(path)))}
    if not keys:
        return []
    directories = defaultdict(set)
    for path in (*paths, *other_files):
        if path not in keys:
            directories[_remove_role_words(_get_stem(path))].add(path.rpartition("/")[0])
    stems = {path.rpartition(".")[0].casefold() for path in paths}
    masks = []
    for path, image_keys in keys.items():
        directory = path.rpartition("/")[0]
        is_beside_image = any(directory in directories.get(key, ()) for key in image_keys)
        # Counters restart in each class, so only a stem with letters and digits pairs across directories.
        key = image_keys[0]
        is_distinctive = len({token.isdigit() for token in key}) == 2 and not MASK_HINT.search(directory)
        # The image's own name may have a mask word: `seg_1.png` and `seg_1_mask.png`.
        suffixed = re.fullmatch(r"(.+)[ _.-](?:mask|seg|gt|segmentation)(?:_\d+)?", path.rpartition(".")[0].casefold())
        if is_beside_image or (is_distinctive and key in directories) or (suffixed and suffixed[1] in stems):
            masks.append(path)
    return masks


def _list_image_keys(stem: str) -> list[tuple[str, ...]]:
    """Returns the keys that the image of a mask `stem` may have, or [] if `stem` has no word for masks."""
    tokens = tokenize_name(stem) if MASK_HINT.search(stem) else []
    positions = [index for index, token in enumerate(tokens) if MASK_WORD.fullmatch(token)]
    if not positions or any(map(CLASS_WORD.fullmatch, tokens)):
        return []
    before = _remove_role_words(" ".join(tokens[: positions[-1]]))
    without_structure = before[:-1] if before and before[-1].isalpha() else ()  # `x_lung_mask`
    return [key for key in (_remove_role_words(stem), before, without_structure) if key]


def _remove_role_words(stem: str) -> tuple[str, ...]:
    """Returns the tokens that `img_1` and `mask_1` share."""
    return tuple(
        token for token in tokenize_name(stem) if not (MASK_WORD.fullmatch(token) or IMAGE_WORD.fullmatch(token))
    )


def _get_stem(path: str) -> str:
    name = path.rpartition("/")[2].removesuffix(".gz")
    return name.rpartition(".")[0] or name
