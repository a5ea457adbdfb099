"""Comparison and sorting of names as people type them."""

import re
import unicodedata
from collections.abc import Iterable

NUMBER = re.compile(r"([0-9]+)")


def get_natural_sort_key(text: str) -> tuple[list, str]:
    """Returns a key under which `2` sorts before `10`."""
    pieces: list = NUMBER.split(text.casefold())
    pieces[1::2] = map(int, pieces[1::2])
    return pieces, text


def sort_class_names(labels: Iterable[str]) -> list[str]:
    """Returns the distinct `labels` in natural order."""
    return sorted(set(labels), key=get_natural_sort_key)


def normalize_class_name(name: str) -> str:
    """Returns `name` without letter case, whitespace or underscores."""
    return re.sub(r"[\s_]+", "", name.casefold())


def normalize_text(text: str) -> str:
    """Returns `text` without letter case, whitespace, invisible or full-width characters, or a final `.0`."""
    visible = (letter for letter in unicodedata.normalize("NFKC", text) if unicodedata.category(letter) != "Cf")
    return re.sub(r"^(\d+)\.0+$", r"\1", "".join("".join(visible).casefold().split()))
