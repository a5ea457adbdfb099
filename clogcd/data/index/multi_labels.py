"""Detects label cells that hold several labels."""

import re
from collections import Counter
from collections.abc import Iterable

LIST_LITERAL = re.compile(r"[\[({].*,.*[\])}]|\[\s*'[^']*'(\s+'[^']*')+\s*\]")
# Gleason `3+4` and the receptor status `ER+/PR-` are single classes.
COMPOUND_CLASS = re.compile(r"(?<![a-z])\d\s*\+\s*\d|\w[+-](\W|$)")
LIST_SEPARATOR = re.compile(r"\s*[|;]\s*")
PUNCTUATION = re.compile(r"\s*[|;,+/&]\s*|\s+and\s+")
WHITESPACE = re.compile(r"\s+")


def find_multi_labels(labels: Iterable[str]) -> set[str]:
    """Returns the `labels` that are combinations of labels, unlike `Mass, large` or `No Finding`."""
    originals = {label: label.casefold() for label in set(labels)}
    texts = set(originals.values())
    found = {
        text
        for text in texts
        if LIST_LITERAL.fullmatch(text) and not re.fullmatch(r"[\[(][\d., ]+\)|\([\d., ]+]", text)
    }
    for separator in (LIST_SEPARATOR, PUNCTUATION, WHITESPACE):
        pieces = {text: [piece for piece in separator.split(text) if piece] for text in texts}
        combinations = {text: parts for text, parts in pieces.items() if len(set(parts)) > 1}
        found.update(text for text, parts in combinations.items() if texts.issuperset(parts) and not _is_gleason(text))
        combinations = {text: parts for text, parts in combinations.items() if not COMPOUND_CLASS.search(text)}
        counts = Counter(piece for parts in combinations.values() for piece in set(parts))
        recurring = texts | {piece for piece, count in counts.items() if count > 1}
        if separator is LIST_SEPARATOR:
            found.update(text for text, parts in combinations.items() if not recurring.isdisjoint(parts))
            continue
        explained = [text for text, parts in combinations.items() if recurring.issuperset(parts)]
        # In `benign mass` and `malignant cyst` each word keeps its position; in a list of labels it does not.
        is_unordered = {parts[0] for parts in combinations.values()} & {parts[-1] for parts in combinations.values()}
        if is_unordered and (separator is PUNCTUATION or len(explained) >= max(3, 0.8 * len(combinations))):
            found.update(explained)
    return {label for label, text in originals.items() if text in found}


def _is_gleason(text: str) -> bool:
    return re.fullmatch(r"[1-5]\s*\+\s*[1-5]", text) is not None
