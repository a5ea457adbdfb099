"""Scores the evidence that a source without an informative name is an ID."""

import re
from typing import NamedTuple

import numpy as np

from clogcd.data.grouping.encoding import MIN_ID_COUNT, EncodedSource
from clogcd.data.grouping.evidence import EvidenceMeter

MIN_SIMILARITY = 0.25
MIN_PURITY = 0.5
MIN_REPEATED_FRACTION = 0.3
MAX_SMALL_GROUP_SIZE = 10
MIN_REGULAR_FRACTION = 0.8
MIN_SERIAL_COUNT = 12
MIN_WORD_VALUE_COUNT = 6  # fewer words are an attribute, such as sex or view


class Assessment(NamedTuple):
    """`strength` is 0 without evidence. `is_certain` says whether it suffices without asking the user."""

    is_certain: bool
    strength: float


def assess_source(
    encoded: EncodedSource, meter: EvidenceMeter, scopes: np.ndarray, has_named_groups: bool
) -> Assessment:
    """Weighs similar images, shared classes and the form of the values.

    Args:
        encoded: The source.
        meter: Compares images beyond the known groups.
        scopes: Each image's number for its class and given split, in which a file counter may restart.
        has_named_groups: Whether named IDs already group the images, so that weak evidence does not count.
    """
    has_many = encoded.has_many_values
    if (has_named_groups and not has_many) or (not encoded.has_digits and encoded.value_count < MIN_WORD_VALUE_COUNT):
        return Assessment(False, 0.0)
    similarity = meter.measure_similarity(encoded.codes)
    similarity = similarity if similarity >= MIN_SIMILARITY else 0.0
    if encoded.source.kind == "time":  # a day may be one patient's session, but only the images can show that
        return Assessment(has_many, 2 * similarity)
    is_path = encoded.source.origin != "column"
    has_form = (
        _has_path_form(encoded, scopes, has_named_groups) if is_path else _has_column_form(encoded, has_named_groups)
    )
    is_purity_evidence = has_many and not has_named_groups and (not is_path or _repeats_in_scope(encoded, scopes))
    purity = meter.measure_purity(encoded.codes) if is_purity_evidence else 0.0
    purity = purity if purity >= MIN_PURITY else 0.0
    is_certain = encoded.has_digits and (has_many or (similarity > 0 and encoded.value_count >= MIN_ID_COUNT))
    form = has_form * encoded.repeated_fraction * (2 if encoded.source.origin == "directory" else 1)
    return Assessment(is_certain, 2 * similarity + (purity + form) / 2)


def _has_column_form(encoded: EncodedSource, has_named_groups: bool) -> bool:
    if not encoded.has_many_values:
        return False
    if encoded.source.kind or has_named_groups:
        return bool(encoded.source.kind) and encoded.has_digits
    values = encoded.distinct_values
    is_prefixed_number = sum(bool(re.fullmatch(r"[^\W\d_].*\d\d", value)) for value in values) > 0.8 * len(values)
    mean_size, fraction = encoded.sizes.mean(), encoded.repeated_fraction
    is_serial = encoded.has_serial_numbers and fraction >= MIN_REPEATED_FRACTION and mean_size <= MAX_SMALL_GROUP_SIZE
    # An attribute with this many values would leave some of them to one image.
    is_regular = fraction > 0.95 and mean_size <= MAX_SMALL_GROUP_SIZE / 2
    return is_prefixed_number or is_serial or is_regular


def _has_path_form(encoded: EncodedSource, scopes: np.ndarray, has_named_groups: bool) -> bool:
    if encoded.repeated_fraction < MIN_REPEATED_FRACTION or not encoded.has_many_values:
        return False
    if encoded.source.origin == "directory":
        return encoded.has_serial_numbers or _repeats_in_scope(encoded, scopes)
    if has_named_groups or not encoded.has_digits:
        return False
    if encoded.has_serial_numbers and encoded.value_count >= MIN_SERIAL_COUNT:
        return True
    is_regular = encoded.repeated_fraction >= MIN_REGULAR_FRACTION  # short random prefixes also collide
    return bool(encoded.source.kind) and is_regular and _repeats_in_scope(encoded, scopes)


def _repeats_in_scope(encoded: EncodedSource, scopes: np.ndarray) -> bool:
    """Whether values repeat within a class and split, where a file counter does not."""
    _, counts = np.unique((encoded.codes * (scopes.max() + 1) + scopes)[encoded.codes >= 0], return_counts=True)
    return bool((counts > 1).sum() >= max(4, 0.1 * (encoded.sizes > 1).sum()))
