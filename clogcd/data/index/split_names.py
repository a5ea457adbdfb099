"""Recognizes train, validation and test in directory names and table cells."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

# "eval" is validation beside a test split, and otherwise the test split.
SPLIT_WORDS = {
    **dict.fromkeys(("train", "training", "trainval", "trainvalid", "trn"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "validate", "validating", "dev", "development"), "val"),
    **dict.fromkeys(("tune", "tuning"), "val"),
    **dict.fromkeys(("test", "testing", "tst", "holdout", "heldout", "unseen"), "test"),
    **dict.fromkeys(("eval", "evaluation"), "eval"),
}
# These count only as whole names: `testes` is an organ.
TRANSLATED_SPLIT_NAMES = {
    **dict.fromkeys(("apprentissage", "entraînement", "entrenamiento", "treino", "treinamento", "训练集"), "train"),
    **dict.fromkeys(("validación", "validação", "validierung", "验证集"), "val"),
    **dict.fromkeys(("prueba", "teste", "测试集"), "test"),
}
GENERIC_WORD = r"(?:(?:sub|data)?sets?|data|images?|imgs?|pics?|files?|dir|folder|split|part|samples?|inputs?|cohort)"
SPLIT_TOKEN = re.compile(rf"{GENERIC_WORD}*({'|'.join(SPLIT_WORDS)})s?{GENERIC_WORD}*")
EMBEDDED_SPLIT_WORD = re.compile(r"(.*?)(training|train|testing|test|validation|valid|val)(.*)")
SPLIT_HINT = re.compile("|".join((*SPLIT_WORDS, "h[oe]ld")), re.IGNORECASE)
CAMEL_CASE_BOUNDARY = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")
TOKEN = re.compile(r"\d+|[^\W\d_]+")
FLAG_VALUES = {
    **dict.fromkeys(("1", "1.0", "true", "yes", "y", "t"), True),
    **dict.fromkeys(("0", "0.0", "false", "no", "n", "f"), False),
}


@dataclass(frozen=True)
class SplitName:
    """A name with a split word. `qualifiers` are its other words, without numbers and generic words."""

    split: str
    qualifiers: tuple[str, ...]


def tokenize_name(name: str) -> list[str]:
    """Returns the lowercase words and numbers of `name`: `TrainSet_2` gives `train`, `set`, `2`."""
    return TOKEN.findall(CAMEL_CASE_BOUNDARY.sub(" ", name).casefold())


@lru_cache(maxsize=4096)
def parse_split_name(name: str) -> SplitName | None:
    """Returns the split that a whole word of `name` denotes, or None: `strain` and `train_test` denote none."""
    name = unicodedata.normalize("NFKC", name)
    if name.casefold() in TRANSLATED_SPLIT_NAMES:
        return SplitName(TRANSLATED_SPLIT_NAMES[name.casefold()], ())
    if not SPLIT_HINT.search(name):
        return None
    if name.casefold() in SPLIT_WORDS:
        return SplitName(SPLIT_WORDS[name.casefold()], ())
    name = re.sub(r"^[A-Za-z][.)] ", "", name)  # `a. Training Set`
    splits, qualifiers = set(), []
    for token in re.sub(r"\b(hold|held) out", r"\1out", " ".join(tokenize_name(name))).split():
        if match := SPLIT_TOKEN.fullmatch(token):
            splits.add(SPLIT_WORDS[match[1]])
        elif not token.isdigit() and not re.fullmatch(f"{GENERIC_WORD}+", token):
            qualifiers.append(token)
    if not splits or {"train", "test"} <= splits:
        return None
    return SplitName(next(split for split in ("train", "test", "val", "eval") if split in splits), tuple(qualifiers))


def parse_sibling_names(names: Iterable[str]) -> dict[str, SplitName]:
    """Parses the `names` that have a split word, also inside a word if it is all that differs: `xtrain`, `xtest`."""
    parsed = {}
    embedded: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    for name in set(names):
        if split_name := parse_split_name(name):
            parsed[name] = split_name
        elif match := EMBEDDED_SPLIT_WORD.fullmatch(name.casefold()):
            embedded[match[1], match[3]][name] = SPLIT_WORDS[match[2]]
    for qualifiers, splits in embedded.items():
        if {"train"} < set(splits.values()):
            parsed.update({name: SplitName(split, qualifiers) for name, split in splits.items()})
    return parsed


def map_split_names(names: Iterable[str]) -> dict[str, str]:
    """Maps each of the sibling `names` that has a split word to `train`, `val` or `test`."""
    splits = {name: parsed.split for name, parsed in parse_sibling_names(names).items()}
    present = set(splits.values())
    evaluation_split = "val" if "test" in present and "val" not in present else "test"
    return {name: evaluation_split if split == "eval" else split for name, split in splits.items()}


def is_split_level(names: Iterable[str]) -> bool:
    """Whether the sibling `names` alone show a split, unlike the classes `stress test` and `strength training`."""
    names = set(names)
    parsed = list(parse_sibling_names(names).values())
    training = [name for name in parsed if name.split == "train"]
    if len(parsed) == len(names) and not any(name.qualifiers for name in parsed):
        return bool(parsed)
    if any(not name.qualifiers for name in training):
        return True
    held_out = [name for name in parsed if name.split != "train"]
    return any(other.qualifiers in ((), name.qualifiers) for name in training for other in held_out)


def find_split_columns(columns: Mapping[str, Sequence[str]]) -> dict[tuple[str, ...], list[str]]:
    """Finds the columns whose values are a split, under any heading.

    Args:
        columns: The cells of each column, by heading.

    Returns:
        Each row's split by the headings that give it, with "" for a cell that denotes none.
        Flag columns (`is_train`, `is_test`) give one split together.
    """
    found: dict[tuple[str, ...], list[str]] = {}
    flags = {}
    for heading, cells in columns.items():
        values = set(cells) - {""}
        flag_values = {value for value in values if value.casefold() in FLAG_VALUES}
        if 2 * sum(cell in flag_values for cell in cells) > sum(map(bool, cells)):
            parsed = parse_split_name(heading)
            # `is_valid` also means "usable", and `covid_test` is a result.
            if parsed and set(parsed.qualifiers) <= {"is", "in", "for", "use", "used", "flag"}:
                flags[heading] = cells
        elif len(values) <= 20:
            splits = map_split_names(values)
            is_majority = 2 * sum(cell in splits for cell in cells) > sum(map(bool, cells))
            has_held_out = bool(set(splits.values()) - {"train"})
            is_evident = len(set(splits.values())) > 1 and "train" in splits.values()
            # A lone `valid` or `evaluation` is a status more often than a split.
            is_lone = is_majority and any(re.search("train|test|h[eo]ld.?out", name.casefold()) for name in splits)
            is_constant = len(set(cells)) == 1 and has_held_out
            if (is_evident or (is_lone and not is_constant)) and is_split_level(splits):
                found[(heading,)] = [splits.get(cell, "") for cell in cells]
    if flags and (splits_of_rows := _combine_flags(flags)):
        found[tuple(flags)] = splits_of_rows
    return found


def _combine_flags(flags: dict[str, Sequence[str]]) -> list[str]:
    """Returns each row's split from boolean columns, or [] if they do not divide the rows."""
    splits = map_split_names(flags)
    default = next((split for split in ("train", "test") if split not in splits.values()), "val")
    result = []
    for cells in zip(*flags.values(), strict=True):
        marked = {splits[name] for name, cell in zip(flags, cells, strict=True) if FLAG_VALUES.get(cell.casefold())}
        is_undefined = len(marked) > 1 or not (marked or all(cell.casefold() in FLAG_VALUES for cell in cells))
        result.append("" if is_undefined else next(iter(marked), default))
    # A flag that is true for most rows means "usable", not "validation".
    if set(splits.values()) == {"val"} and 2 * result.count("val") >= len(result):
        return []
    return result if len(set(result)) > 1 else []
