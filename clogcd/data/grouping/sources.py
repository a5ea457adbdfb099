"""Candidate sources of grouping: columns, DICOM fields, directory levels and parts of file names."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pandas as pd

from clogcd.data.grouping.identifiers import classify_name

NAMED_KINDS = ("declared", "patient", "entity")
MAX_FIELD_COUNT = 6
MAX_WORD_COUNT = 16
MAX_NUMBER_COUNT = 3
SEPARATOR, FIELD = r"(?:[^\w/]|_)", r"[^\W_]+"
NAME_START, NAME_END = r"(?:^|/)_*", r"[^/]*$"
LETTER = r"[^\W\d_]"
HASH = re.compile(r"(?<![^\W_])(?=(?:[a-z]*\d+[a-z]){2})(?:[a-f\d]{8,}|[a-z\d]{20,})(?![^\W_])", re.IGNORECASE)
TIMESTAMP = re.compile(
    r"(?<!\d)(19|20)\d\d([-_.]?)(0[1-9]|1[0-2])\2[0-3]\d((\D{0,4})[0-2]\d([-_.:]?[0-5]\d){1,2})?(?!\d)"
)
AUGMENTATION = (
    r"(?:aug(?:mented|ment)?|rot(?:ated?|ation)?|[hv]?flip(?:ped)?|mirror(?:ed)?|copy|zoom(?:ed)?|blur(?:red)?|nois[ey]"
    r"|bright(?:ness)?|shift(?:ed)?|shear(?:ed)?)(?![a-z])"
)
AUGMENTATION_MARK = re.compile(
    rf"^(?:{AUGMENTATION}(?: of)?{SEPARATOR}*(?:\d{{1,3}}{SEPARATOR}+(?=.*\d))?)+"
    rf"|(?:{SEPARATOR}+|(?<=\d)){AUGMENTATION}.*"
    r"|(?:_(?:jpe?g|png|bmp|tiff?))?\.rf\.\w+$"  # Roboflow
    r"|^.*_original_(?=.*\.\w+_[a-f\d-]{12,}$)|\.\w+_[a-f\d-]{12,}$",  # Augmentor
    re.IGNORECASE,
)


@dataclass(frozen=True)
class GroupSource:
    """One value for each image; images with the same value may belong together.

    Attributes:
        description: How the plan and the report name it. It holds no ID.
        values: The text for each image, "" where it has none.
        kind: What is known before the images are compared. "declared": the user or the layout gave it.
            "patient" and "entity": its name says that it identifies a patient, or a lesion, slide or the like.
            "id": it has the position or the name of an ID. "time": it is part of a timestamp.
            "attribute": its name says that it is no ID. "": nothing.
        option: The keyword and the value of the setting that declares it, for `format_option`.
        origin: "column", "case", "dicom", "directory", "name" or "augmentation".
    """

    description: str
    values: Sequence[str]
    kind: str
    option: tuple[str, str] = ("patient_pattern", "REGEX")
    origin: str = "column"

    @property
    def is_portable(self) -> bool:
        """Whether a value identifies the same patient or lesion in another data set."""
        return self.origin == "column" or (self.kind in NAMED_KINDS and self.origin not in ("case", "augmentation"))


def extract_pattern(pattern: str, texts: Sequence[str]) -> list[str]:
    """Returns, for each of `texts`, the first non-empty group of `pattern`, or the whole match if it has no groups."""
    compiled = re.compile(pattern)
    matches = map(compiled.search, texts)
    return [next(filter(None, match.groups() or [match[0]]), "") if match else "" for match in matches]


def list_column_sources(metadata: pd.DataFrame) -> Iterator[GroupSource]:
    """Yields a source for each column of `metadata`."""
    for heading, cells in metadata.items():
        option = ("patient_column", str(heading))
        yield GroupSource(f"the column {heading!r}", list(cells), classify_name(str(heading)), option)


def list_path_sources(paths: Sequence[str], labels: Sequence[str]) -> Iterator[GroupSource]:
    """Yields the directory levels and file name fields of `paths`, simplest first. `labels` are their classes."""
    stems = [re.sub(r"\.[a-z]\w{1,4}$", "", path.rpartition("/")[2], flags=re.IGNORECASE) for path in paths]
    for description, pattern, kind, origin in _list_path_patterns(paths, stems):
        values = extract_pattern(pattern, paths)
        # `patient_pattern` must match every path, so a path without the token is its own ID.
        total_pattern = pattern if all(values) else f"^(?!.*{pattern})(.*)|{pattern}"
        if origin == "name" and kind not in NAMED_KINDS and _ends_in_timestamp(pattern, paths):
            kind = "time"
        if origin == "directory":
            values = ["" if value == label else value for value, label in zip(values, labels, strict=True)]
        yield GroupSource(description, values, kind, ("patient_pattern", total_pattern), origin)
    originals = [AUGMENTATION_MARK.sub("", stem) for stem in stems]
    keys = [f"{label}/{name}/" for label, name in zip(labels, originals, strict=True)]
    if marked := {key for key, name, stem in zip(keys, originals, stems, strict=True) if name and name != stem}:
        values = [key if key in marked else "" for key in keys]
        yield GroupSource("the file name without its augmentation marks", values, "entity", origin="augmentation")


def list_embedded_sources(source: GroupSource) -> Iterator[GroupSource]:
    """Yields the patient numbers inside IDs of `source` that name a view or visit: `Mass_P_00001_LEFT_CC`, `100_OD`."""
    for word, pattern in _list_word_patterns(source.values):
        if (kind := classify_name(word, precedes_number=True)) in (*NAMED_KINDS, "id") and word != "id":
            description = f"the number after {word!r} in {source.description}"
            yield GroupSource(description, extract_pattern(pattern, source.values), kind, origin="name")
    distinct = set(source.values)
    compact = {value: key for value in distinct if (key := re.sub(r"[\W_]", "", value)) in distinct}
    if len(set(compact.values())) < len(compact):
        values = [compact.get(value, value) for value in source.values]
        yield GroupSource(f"{source.description} without punctuation", values, "patient", origin="name")
    if len(distinct) == len(source.values):
        prefixes = extract_pattern(r"^\D*\d+", source.values)
        yield GroupSource(f"{source.description} up to its first number", prefixes, "id", origin="name")


def _ends_in_timestamp(pattern: str, paths: Sequence[str]) -> bool:
    """Whether the pattern's value ends inside a date or time, in most of a sample of `paths`."""
    matches = filter(None, (re.search(pattern, path) for path in paths[:: max(1, len(paths) // 50)]))
    votes = [
        any(time.start() < match.end(1) <= time.end() for time in TIMESTAMP.finditer(match.string)) for match in matches
    ]
    return 2 * sum(votes) > len(votes)


def _list_path_patterns(paths: Sequence[str], stems: Sequence[str]) -> Iterator[tuple[str, str, str, str]]:
    depths = {path.count("/") for path in paths}
    for level in range(max(depths)):
        yield f"directory level {level + 1}", rf"^(?:[^/]+/){{{level}}}([^/]+)/", "id", "directory"
    if len(depths) > 1:
        yield "the innermost directory", r"([^/]+)/[^/]+$", "id", "directory"
    for word, pattern in _list_word_patterns(paths):
        kind = classify_name(word, precedes_number=True) or "id"
        yield f"the number after {word!r} in the path", pattern, kind, "name"
    field_count = min(max(len(re.findall(FIELD, stem)) for stem in stems), MAX_FIELD_COUNT)
    for index in range(field_count if field_count > 1 else 0):
        before = rf"(?:{FIELD}{SEPARATOR}+){{{index}}}"
        prefix = rf"{NAME_START}({before}{FIELD}){SEPARATOR}{NAME_END}"
        yield f"the file name up to its field {index + 1}", prefix, "id", "name"
        if index:
            yield f"field {index + 1} of the file name", rf"{NAME_START}{before}({FIELD}){NAME_END}", "", "name"
        if index < 2:
            pattern = rf"({FIELD})(?:{SEPARATOR}+{FIELD}){{{index}}}\.\w+$"
            yield f"field {index + 1} from the end of the file name", pattern, "", "name"
    unhashed = [HASH.sub("", stem) for stem in stems]
    number_count = min(max(len(re.findall(r"\d+", stem)) for stem in unhashed), MAX_NUMBER_COUNT)
    hashed_count = sum(stem != text for stem, text in zip(stems, unhashed, strict=True))
    if 2 * hashed_count < len(stems):  # a hash holds numbers by chance
        for index in range(number_count):
            before = rf"[^/\d]*(?:\d+[^/\d]+){{{index}}}"
            yield f"the file name up to its number {index + 1}", rf"{NAME_START}({before}\d+){NAME_END}", "id", "name"
            yield f"number {index + 1} of the file name", rf"{NAME_START}{before}(\d+){NAME_END}", "", "name"
        yield "the file name before its last number", rf"{NAME_START}([^/]*[^/\d])\d+\.\w+$", "", "name"


def _list_word_patterns(texts: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Yields the most frequent words that precede a number, each with a pattern for that word and number."""
    finder = re.compile(rf"({LETTER}+)[-_ #]?\d")
    counts = Counter(word for text in texts for word in finder.findall(HASH.sub("", text).lower()))
    for word, count in counts.most_common(MAX_WORD_COUNT):
        if count > 1:
            yield word, rf"(?<!{LETTER})((?i:{word})[-_ #]?\d+)"
