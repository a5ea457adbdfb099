"""The groups that the sources in use form together."""

from dataclasses import dataclass, field

import numpy as np

from clogcd.data.components import merge_groups
from clogcd.data.grouping.encoding import EncodedSource
from clogcd.data.grouping.sources import NAMED_KINDS


@dataclass
class Grouping:
    """The groups that IDs form.

    Attributes:
        id_groups: For each image, the lowest index that IDs join it to.
        sources: The sources that are used.
        ambiguous: The sources that may group the images, and are not used.
    """

    id_groups: np.ndarray
    sources: list[EncodedSource] = field(default_factory=list)
    ambiguous: list[EncodedSource] = field(default_factory=list)

    @property
    def has_id(self) -> np.ndarray:
        """For each image, whether any source has a value for it."""
        return np.any([np.zeros(len(self.id_groups), bool), *(each.codes >= 0 for each in self.sources)], axis=0)

    @property
    def joins_images(self) -> bool:
        """Whether any two images share an ID."""
        return bool((self.id_groups != np.arange(len(self.id_groups))).any())

    @property
    def has_complete_ids(self) -> bool:
        """Whether named IDs cover the data, so that an uncertain source is not reported as ambiguous."""
        named = [
            each for each in self.sources if each.source.kind in NAMED_KINDS and each.source.origin != "augmentation"
        ]
        return any(
            each.source.kind == "declared" or (each.is_repeated and (each.codes >= 0).mean() > 0.9) for each in named
        )

    def is_extended_by(self, codes: np.ndarray) -> bool:
        """Whether `codes` join more images, or give more images an ID."""
        return bool((merge_groups(self.id_groups, codes) != self.id_groups).any() or (codes[~self.has_id] >= 0).any())

    def is_nested(self, codes: np.ndarray, group_count: int) -> bool:
        """Whether merging `codes`, which form `group_count` groups, leaves enough. A slice number would leave one."""
        return 2 * len(set(merge_groups(self.id_groups, codes))) >= min(len(set(self.id_groups)), group_count)

    def add_source(self, encoded: EncodedSource) -> None:
        """Merges the groups of `encoded`. An inferred source is recorded only if it extends the grouping."""
        if encoded.source.kind == "declared" or self.is_extended_by(encoded.codes):
            self.sources.append(encoded)
            self.id_groups = merge_groups(self.id_groups, encoded.codes)
