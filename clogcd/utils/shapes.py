"""Checks the structure of a stored JSON value against a template."""

from itertools import cycle
from pathlib import Path
from typing import Any

from clogcd.utils.io import DamagedFileError

Number = int | float


def check_shape(file: Path, value: Any, shape: Any, location: str = "") -> None:
    """Checks that `value` has the keys and the types of `shape`.

    Args:
        file: The file that `value` is from, for the message.
        value: The decoded JSON.
        shape: A type; a list with the shape of every item; a tuple with one for each item; or a dict with one for
            each key. A key that ends in `?` may be absent or null, and `*` stands for every key.
        location: The keys that lead to `value`.

    Raises:
        DamagedFileError: If it does not.
    """
    expected_type: Any = list if isinstance(shape, list | tuple) else dict if isinstance(shape, dict) else shape
    if not isinstance(value, expected_type):
        raise DamagedFileError(file, f"{repr(location) if location else 'its content'} has the wrong type")
    if isinstance(shape, tuple) and len(value) != len(shape):
        raise DamagedFileError(file, f"{location!r} must have {len(shape)} items")
    if isinstance(shape, list | tuple):
        for index, (item, item_shape) in enumerate(zip(value, cycle(shape))):
            check_shape(file, item, item_shape, f"{location}[{index}]")
    elif isinstance(shape, dict):
        for pattern, item_shape in shape.items():
            for key in value if pattern.startswith("*") else [pattern.removesuffix("?")]:
                if pattern.endswith("?") and value.get(key) is None:
                    continue
                item_location = f"{location}.{key}".removeprefix(".")
                if key not in value:
                    raise DamagedFileError(file, f"it has no key {item_location!r}")
                check_shape(file, value[key], item_shape, item_location)
