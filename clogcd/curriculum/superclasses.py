"""The easy task's partition of the classes into superclasses, which the settings call groups."""

from collections.abc import Sequence

from clogcd.utils.errors import InputError, format_names
from clogcd.utils.text import normalize_class_name


def index_superclasses(groups: Sequence[Sequence], classes: Sequence) -> list[int]:
    """Returns, for each of `classes`, the index of its group in `groups`.

    Raises:
        InputError: If `groups` is not a partition of `classes` into two or more groups.
    """
    members = [member for group in groups for member in group]
    invalid_members = {
        "is not a class": [member for member in members if member not in classes],
        "appears more than once": sorted({member for member in members if members.count(member) > 1}, key=str),
        "is in no group": [name for name in classes if name not in members],
    }
    errors = [f"{format_names(names)} {error}" for error, names in invalid_members.items() if names]
    if len(groups) < 2 or not all(map(len, groups)):
        errors.append("there must be two or more groups, none of them empty")
    if errors:
        raise InputError(
            f"groups must hold each of the classes {format_names(classes)} exactly once; "
            f"got {[list(group) for group in groups]}: {'; '.join(errors)}."
        )
    return [next(index for index, group in enumerate(groups) if name in group) for name in classes]


def match_superclasses(groups: Sequence[Sequence[str]] | None, classes: Sequence[str]) -> tuple[int, ...]:
    """Like `index_superclasses`, but ignores case and spacing in names. Without `groups` it returns nothing."""
    if not groups:
        return ()
    spellings = {normalize_class_name(name): name for name in classes} | {name: name for name in classes}
    matched = [
        [spellings.get(name) or spellings.get(normalize_class_name(name), name) for name in group] for group in groups
    ]
    return tuple(index_superclasses(matched, classes))
