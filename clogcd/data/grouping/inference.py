"""Decides which sources group the images. Sources are combined: none overrides another."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from clogcd.data.components import merge_groups
from clogcd.data.grouping.assessment import Assessment, assess_source
from clogcd.data.grouping.encoding import MIN_ID_COUNT, MIN_SPLITTABLE_COUNT, EncodedSource, encode_source
from clogcd.data.grouping.evidence import EvidenceMeter
from clogcd.data.grouping.groups import Grouping
from clogcd.data.grouping.sources import NAMED_KINDS, GroupSource

MIN_UNNAMED_COUNT = 4
MIN_ALTERNATIVE_STRENGTH = 0.6  # relative to the strongest source in use


def infer_grouping(
    sources: Iterable[GroupSource],
    targets: np.ndarray,
    scopes: np.ndarray,
    copy_groups: np.ndarray,
    read_thumbnails: Callable[[], np.ndarray],
    merge_near_matches: bool,
) -> Grouping:
    """Uses the sources that are declared or named as IDs, and those of the rest for which the data gives evidence.

    Args:
        sources: The candidates. Of two with equal groups, the earlier one is listed.
        targets: Each image's class index.
        scopes: Each image's number for its class and given split.
        copy_groups: Each image's group of copies.
        read_thumbnails: Returns small RGB versions of all images.
        merge_near_matches: Whether IDs that nearly match are one ID.

    Returns:
        The groups, and the sources behind them.
    """
    grouping = Grouping(np.arange(len(targets)))
    encoded = (encode_source(source, merge_near_matches) for source in sources if source.kind != "attribute")
    uncertain = []
    unnamed: dict[bytes, EncodedSource] = {}
    for each in sorted((each for each in encoded if each.value_count), key=_get_priority):
        if _is_identifier(each, grouping):
            grouping.add_source(each)
        elif _could_be_identifier(each, targets):
            uncertain.append(each)
        elif each.is_repeated and each.value_count >= MIN_UNNAMED_COUNT:
            unnamed.setdefault(each.codes.tobytes(), each)
    has_named_groups = grouping.has_complete_ids and grouping.joins_images

    def assess_sources(candidates: Sequence[EncodedSource]) -> list[Assessment]:
        meter = EvidenceMeter(targets, merge_groups(grouping.id_groups, copy_groups), read_thumbnails)
        return [assess_source(each, meter, scopes, has_named_groups) for each in candidates]

    _add_unnamed_sources(
        grouping, [each for each in unnamed.values() if grouping.is_extended_by(each.codes)], assess_sources
    )
    if not grouping.has_complete_ids:
        grouping.ambiguous += uncertain
    return grouping


def _get_priority(encoded: EncodedSource) -> tuple[int, int]:
    """By kind. Of two entity columns the finer comes first, since the coarser may be a counter within it."""
    source = encoded.source
    is_entity_column = (source.kind, source.origin) == ("entity", "column")
    return (*NAMED_KINDS, "id", "time", "").index(source.kind), -encoded.value_count if is_entity_column else 0


def _is_identifier(encoded: EncodedSource, grouping: Grouping) -> bool:
    """Whether a source's name suffices to use it, given the sources that are already in use."""
    source, value_count = encoded.source, encoded.value_count
    if source.kind not in NAMED_KINDS:
        return False
    if source.origin == "augmentation":
        return encoded.is_repeated and value_count >= MIN_SPLITTABLE_COUNT
    if source.kind == "declared" and (source.origin != "case" or not grouping.sources):
        return True
    if not grouping.sources:
        is_trusted = source.kind == "patient" or source.origin == "dicom"
        return value_count >= (MIN_SPLITTABLE_COUNT if is_trusted else MIN_ID_COUNT)
    # Lesion or visit numbers may restart with each patient, and a `study_id` with a few values is a site.
    is_plausible = value_count >= (MIN_SPLITTABLE_COUNT if source.kind == "patient" else MIN_ID_COUNT)
    return grouping.is_nested(encoded.codes, encoded.group_count if is_plausible else len(encoded.codes))


def _could_be_identifier(encoded: EncodedSource, targets: np.ndarray) -> bool:
    """Whether a named source with few values needs the user's decision. One that restates the class does not."""
    if encoded.source.kind not in NAMED_KINDS or not encoded.is_repeated:
        return False
    if encoded.source.origin == "dicom":
        return encoded.source.kind == "patient"
    is_class = len(set(zip(encoded.codes, targets, strict=True))) == len(set(targets))
    is_complete = encoded.codes.min() >= 0
    return not is_class and is_complete and encoded.has_digits and encoded.value_count >= MIN_SPLITTABLE_COUNT


def _get_rank(item: tuple[Assessment, EncodedSource]) -> tuple[bool, float]:
    """Certain sources first, then the strongest. A prefix outranks a single field of similar strength."""
    assessment, encoded = item
    return assessment.is_certain, assessment.strength * (1.25 if encoded.source.kind else 1)


def _add_unnamed_sources(
    grouping: Grouping,
    candidates: Sequence[EncodedSource],
    assess_sources: Callable[[Sequence[EncodedSource]], list[Assessment]],
) -> None:
    has_complete_ids = grouping.has_complete_ids
    ranked = sorted(zip(assess_sources(candidates), candidates, strict=True), key=_get_rank, reverse=True)
    strongest: tuple[float, EncodedSource] | None = None
    for (is_certain, strength), each in ranked:
        if not strength or not grouping.is_extended_by(each.codes):
            continue
        is_nested = grouping.is_nested(each.codes, each.group_count)
        if is_certain and is_nested:
            # A field's meaning varies between naming schemes, so it applies only to ungrouped images.
            is_single_field = (each.source.origin, each.source.kind) == ("name", "")
            added = each.drop_images(is_single_field & (np.bincount(grouping.id_groups)[grouping.id_groups] > 1))
            if added.is_repeated:
                grouping.add_source(added)
            strongest = strongest or (strength, each)
        elif has_complete_ids:
            continue
        elif not strongest:
            grouping.ambiguous.append(each)
        # An alternative has evidence that the groups do not explain: it crosses them, or is a coarser ID.
        elif (
            strength >= MIN_ALTERNATIVE_STRENGTH * strongest[0]
            and (each.has_many_values != is_nested)
            and each.has_digits
            and assess_sources([each])[0].strength
        ):
            grouping.ambiguous += [each] if grouping.ambiguous or is_nested else [strongest[1], each]
