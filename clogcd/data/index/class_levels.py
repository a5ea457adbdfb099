"""Decides which directory level holds the classes: `class/patient` or `patient/class`."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from enum import Enum, auto

from clogcd.data.index.split_directories import FOLD_NAME, Directory
from clogcd.data.index.split_names import tokenize_name
from clogcd.utils.errors import InputError, format_names
from clogcd.utils.text import get_natural_sort_key

# From this number of directories, a level is more often patients than classes.
MANY_DIRECTORIES = 8
# The same for directories that hold images directly, where no other level could be the classes.
MANY_LEAF_DIRECTORIES = 40
MAX_LEVELS = 4


class LevelKind(Enum):
    """What the names of a directory level look like."""

    PATIENT = auto()  # patient_07
    FOLD = auto()  # fold1
    SOURCE = auto()  # hospital A
    ACQUISITION = auto()  # 40X, left, images
    DIAGNOSIS = auto()  # benign, grade 2
    IDENTIFIER = auto()  # 10253, TCGA-A1-0001
    COUNTER = auto()  # 1, S2
    OTHER = auto()


# The patterns match a name's tokens, joined by spaces.
PATIENT_NAME = re.compile(
    r"(\w+ )*?(patient|pat|pt|pid|subject|subj|sub|participant|person|donor|case|slide|mrn|id)"
    r"( (id|no))? (\w{1,3} )?(\d+( \w+)*|[a-z])"
)
SOURCE_NAME = re.compile(r"(\w+ )*(site|hospital|cent(er|re)|clinic|batch|part|scanner|cohort|dataset|source)( \w+)?")
ACQUISITION_NAME = re.compile(
    r"((\d+|x|px|mm|images?|imgs?|data|files?|raw|originals?|processed|augmented|resized|cropped|patches|tiles|slices"
    r"|scans?|frames?|png|jpe?g|tiff?|dicom|dcm|left|right|l|r|od|os|eye|[lr]?cc|[lr]?mlo|ap|pa|lat|lateral|frontal"
    r"|axial|coronal|sagittal|t [12]( w| ce| c)?|flair|dwi|adc|ct|mri?|pet|us|xray|ray|series|study|visit|day|week"
    r"|session|ses|view|exam)( |$))+"
)
DIAGNOSIS_NAME = re.compile(
    r"(.* )?((ab)?normal|benign|malignant|healthy|diseased?|(non?)?(tumou?r|cancer)|positive|negative|pos|neg|yes|no"
    r"|control|(class|label|grade|stage|type|category|level|score|birads|rads|gleason|kl) \d+)( .*)?"
)


@dataclass
class ClassLevel:
    """The indices of the levels that name the class and, if there are such, the patient and the fold."""

    label: int = 0
    patient: int | None = None
    fold: int | None = None


def classify_level(names: Collection[str]) -> LevelKind:
    """Returns the kind of most of the distinct `names` of one level."""
    names = sorted(names)[:: max(1, len(names) // 200)]
    texts = [" ".join(tokenize_name(name)) for name in names]
    numbered = [text for text in texts if re.search(r"\d", text)]
    templates = {re.sub(r"\d+", "0", text) for text in numbered}

    def is_majority(count: int) -> bool:
        return count >= 0.75 * len(names)

    if all(map(FOLD_NAME.fullmatch, names)):
        return LevelKind.FOLD
    if 2 * sum(bool(DIAGNOSIS_NAME.fullmatch(text)) for text in texts) >= len(names) and len(names) < 50:
        # `control_01` and `tumor_07` are slides or patients.
        is_enumerated = len(numbered) >= max(MANY_DIRECTORIES, 3 * len(templates)) and len(templates) > 1
        return LevelKind.IDENTIFIER if is_enumerated else LevelKind.DIAGNOSIS
    if is_majority(sum(bool(PATIENT_NAME.fullmatch(text)) for text in texts)):
        return LevelKind.PATIENT
    if is_majority(sum(bool(SOURCE_NAME.fullmatch(text)) for text in texts)):
        return LevelKind.SOURCE
    if is_majority(sum(bool(ACQUISITION_NAME.fullmatch(text) and re.search("[a-z]", text)) for text in texts)):
        return LevelKind.ACQUISITION
    if all(re.fullmatch(r"p \d+", text) for text in texts):
        return LevelKind.IDENTIFIER
    # `0Normal` and `001.Albatross` have a word of their own; IDs share their words.
    words = {word for text in numbered for word in re.findall(r"[^\W\d]{4,}", text) if not re.fullmatch("[a-f]+", word)}
    if is_majority(len(numbered)) and 2 * len(words) <= max(len(numbered), 2):
        if is_majority(sum(sum(map(str.isdigit, text)) >= 3 for text in numbered)):
            return LevelKind.IDENTIFIER
        if 2 * len(templates) <= len(numbered) or len(templates) == 1:
            return LevelKind.COUNTER
    return LevelKind.OTHER


def find_class_level(
    directories: Collection[Directory], is_split_by_top: bool = False, is_above_split: bool = False
) -> ClassLevel:
    """Finds the level of the classes.

    Args:
        directories: The distinct directories of the images, without wrappers and split directories.
        is_split_by_top: Whether no top-level name occurs in two splits, which a class would.
        is_above_split: Whether the split directories are between the first level and the second.

    Returns:
        The levels. The class level is the first, unless the names show that it is not.

    Raises:
        InputError: If the first level names patients and no level names classes, or either of two levels could.
    """
    outer = {directory[0] for directory in directories}
    kinds = [classify_level(outer)]
    identifying = (LevelKind.PATIENT, LevelKind.IDENTIFIER)
    for level in range(1, MAX_LEVELS):
        prefixes = {directory[: level + 1] for directory in directories if len(directory) > level}
        if len(outer) < 2 or 2 * len({prefix[0] for prefix in prefixes}) <= len(outer):
            break
        inner = {prefix[-1] for prefix in prefixes}
        kinds.append(classify_level(inner))
        is_repeated = len({(prefix[0], prefix[-1]) for prefix in prefixes}) >= 1.3 * len(inner)
        is_evident = kinds[0] in identifying and kinds[-1] is LevelKind.DIAGNOSIS
        could_be_classes = kinds[-1] in (LevelKind.DIAGNOSIS, LevelKind.COUNTER, LevelKind.OTHER) and len(inner) > 1
        if could_be_classes and (is_repeated or is_evident):
            if kinds[0] in identifying and outer & inner:
                raise InputError(
                    f"The patients {_format_examples(outer & inner)} are also at the level of the classes."
                )
            if not _is_inner_the_class(outer, inner, kinds, is_split_by_top, is_above_split):
                break
            is_context = kinds[0] in (LevelKind.FOLD, LevelKind.SOURCE, LevelKind.ACQUISITION)
            patient = next((i for i in range(level) if kinds[i] in identifying), None) if is_context else 0
            return ClassLevel(level, patient, 0 if kinds[0] is LevelKind.FOLD else None)
    is_zero_based = any(re.fullmatch("0+", name) for name in outer)
    is_identifier = kinds[0] is LevelKind.IDENTIFIER
    is_leaf_level = all(len(directory) == 1 for directory in directories)
    has_patient_prefix = all(re.fullmatch(r"(?i)p[\W_]*\d+", name) for name in outer)
    is_many = len(outer) >= (MANY_LEAF_DIRECTORIES if is_leaf_level and not has_patient_prefix else MANY_DIRECTORIES)
    if len(outer) > 1 and (kinds[0] is LevelKind.PATIENT or (is_identifier and is_many and not is_zero_based)):
        raise InputError(
            f"The directories {_format_examples(outer)} look like patients, and no level below them like classes."
        )
    if len(outer) > 1 and kinds[0] is LevelKind.FOLD:
        raise InputError(
            f"The directories {_format_examples(outer)} look like folds, and no level below them like classes."
        )
    return ClassLevel()


def _is_inner_the_class(
    outer: set[str], inner: set[str], kinds: list[LevelKind], is_split_by_top: bool, is_above_split: bool
) -> bool:
    """Decides between the first level and a lower one whose names repeat below it."""
    outer_kind, inner_kind = kinds[0], kinds[-1]
    is_diagnosis = inner_kind is LevelKind.DIAGNOSIS
    outnumbers = len(outer) >= MANY_DIRECTORIES and len(outer) > 2 * len(inner)
    if outer_kind in (LevelKind.PATIENT, LevelKind.FOLD) or (is_split_by_top and len(outer) > 2):
        return True
    if outer_kind is LevelKind.DIAGNOSIS:
        return False
    # Patient numbers may restart in each class. Class numbers start at 0 more often than they do.
    is_restarting = inner_kind is LevelKind.COUNTER and len(inner) > max(len(outer), 2)
    if outer_kind is LevelKind.IDENTIFIER:
        if not is_restarting or _is_class_range(inner):
            return True
    elif is_restarting:
        return False
    elif outer_kind is LevelKind.COUNTER:
        has_classes = is_diagnosis or (inner == {"0", "1"} and len(outer) > 2)
        if _is_class_range(outer) != (has_classes or (outnumbers and not _is_class_range(outer))):
            return not _is_class_range(outer)
    elif outer_kind in (LevelKind.SOURCE, LevelKind.ACQUISITION):
        if is_diagnosis or (outer_kind is LevelKind.SOURCE and inner_kind is LevelKind.OTHER):
            return True
        if inner_kind is LevelKind.COUNTER and inner != {"0", "1"}:
            return False
    else:
        is_subtype = not is_diagnosis or all(re.match(r"(?i)(?!class|label).*\d", name) for name in inner)
        if is_subtype and not (len(kinds) == 2 and (outnumbers or (is_above_split and inner_kind is LevelKind.OTHER))):
            return False
    raise InputError(
        f"The classes could be the directories {_format_examples(outer)}, or {_format_examples(inner)}, which repeat "
        "inside them."
    )


def _is_class_range(names: set[str]) -> bool:
    return "0" in names and len(names) <= 10


def _format_examples(names: Collection[str]) -> str:
    return format_names(sorted(names, key=get_natural_sort_key)[:4]) + (
        f" and {len(names) - 4} more" if len(names) > 4 else ""
    )
