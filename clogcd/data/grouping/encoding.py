"""Integer codes for a source's values, and statistics of their format and repetition."""

import re
from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from clogcd.data.grouping.identifiers import encode_identifiers
from clogcd.data.grouping.sources import LETTER, NAMED_KINDS, GroupSource

MIN_SPLITTABLE_COUNT = 3  # one value for each of training, validation and test
MIN_ID_COUNT = 8
MANY_VALUES = 20
MIN_COUNTER_DENSITY = 0.3


@dataclass
class EncodedSource:
    """A `source`, and the `codes` of its values, one for each image; a missing value is -1."""

    source: GroupSource
    codes: np.ndarray

    @cached_property
    def sizes(self) -> np.ndarray:
        """The number of images with each value."""
        return np.bincount(self.codes[self.codes >= 0])

    @property
    def value_count(self) -> int:
        return len(self.sizes)

    @property
    def group_count(self) -> int:
        return self.value_count + int((self.codes < 0).sum())

    @property
    def is_repeated(self) -> bool:
        return bool((self.sizes > 1).any())

    @property
    def repeated_fraction(self) -> float:
        """The fraction of images whose value repeats, among those with a value but at least half of all."""
        return float(self.sizes[self.sizes > 1].sum() / max(self.sizes.sum(), len(self.codes) / 2))

    @property
    def has_many_values(self) -> bool:
        """Whether there are enough for an ID. A column, or words, could be an attribute, and need more."""
        needs_more = self.source.origin == "column" or not self.has_digits
        return bool(self.value_count >= np.clip(np.sqrt(self.sizes.sum()) * needs_more, MIN_ID_COUNT, MANY_VALUES))

    @cached_property
    def present_values(self) -> np.ndarray:
        return np.where(self.codes >= 0, np.array(self.source.values, object), "")

    @cached_property
    def distinct_values(self) -> set[str]:
        return set(self.present_values) - {""}

    @cached_property
    def has_digits(self) -> bool:
        return 2 * sum(bool(re.search(r"\d", value)) for value in self.distinct_values) > len(self.distinct_values)

    @cached_property
    def has_serial_numbers(self) -> bool:
        """Whether the values are long numbers or hashes, unlike a counter from 1, a coordinate or a measurement."""
        values = self.distinct_values
        if sum(bool(re.fullmatch(r"(?=.*\d)[a-f\d-]{12,}", value)) for value in values) > 0.8 * len(values):
            return True
        matches = (re.search(r"\d{3,18}", value) for value in values if not re.fullmatch(r"-?\d+[.,]\d+", value))
        numbers = np.unique([int(match[0]) for match in matches if match])
        is_counter = len(numbers) > MIN_COUNTER_DENSITY * numbers.max(initial=0)
        is_grid = len(numbers) > 1 and np.gcd.reduce(np.diff(numbers)) % 10 not in (1, 3, 7, 9)
        return len(numbers) > 0.8 * len(values) and not is_counter and not is_grid

    def drop_images(self, is_dropped: np.ndarray) -> EncodedSource:
        """Returns this source without a value for the images `is_dropped`."""
        is_kept, codes = (self.codes >= 0) & ~is_dropped, np.full(len(self.codes), -1)
        codes[is_kept] = np.unique(self.codes[is_kept], return_inverse=True)[1]
        return EncodedSource(self.source, codes)


def encode_source(source: GroupSource, merge_near_matches: bool) -> EncodedSource:
    """Encodes the values of `source`. A frequent value whose format differs from all others counts as missing.

    In a column that is a placeholder, such as `sin dato`; in file names it is a constant of another naming scheme.
    `merge_near_matches` is passed to `encode_identifiers`.
    """
    encoded = EncodedSource(source, encode_identifiers(source.values, merge_near_matches))
    if encoded.value_count < MIN_ID_COUNT or not (is_frequent := encoded.sizes > 2 * np.median(encoded.sizes)).any():
        return encoded
    values = encoded.present_values[np.unique(encoded.codes, return_index=True)[1][-encoded.value_count :]]
    if source.origin == "name" and source.kind not in NAMED_KINDS:
        formats = [re.sub(r"\d+", "0", value) for value in values]
    else:
        formats = [f"{bool(re.search(r'\d', value))} {bool(re.search(LETTER, value))}" for value in values]
        is_frequent &= [not re.search(r"[1-8]", value) for value in values]
    counts = Counter(formats)
    is_constant = is_frequent & [counts[each] == 1 for each in formats] & (2 * len(counts) <= len(values))
    return encoded.drop_images(is_constant[encoded.codes])
