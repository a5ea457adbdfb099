"""A mapping that the modules of a package fill when they are imported."""

import importlib
import pkgutil
from collections.abc import Iterator, Mapping


class Registry[T](Mapping[str, T]):
    """Entries by name. The first lookup imports every module of `package`, so a new file needs no other change.

    Args:
        package: The dotted name of the package whose modules register the entries.
    """

    def __init__(self, package: str) -> None:
        self._package, self._is_loaded = package, False
        self._entries: dict[str, T] = {}

    def register(self, name: str, entry: T) -> None:
        """Adds `entry` under `name`.

        Raises:
            ValueError: If `name` is already registered.
        """
        if name in self._entries:
            raise ValueError(f"{name!r} is already registered in {self._package}.")
        self._entries[name] = entry

    def __getitem__(self, name: str) -> T:
        return self._load_entries()[name]

    def __iter__(self) -> Iterator[str]:
        return iter(sorted(self._load_entries()))

    def __len__(self) -> int:
        return len(self._load_entries())

    def _load_entries(self) -> dict[str, T]:
        if not self._is_loaded:
            for module in pkgutil.iter_modules(importlib.import_module(self._package).__path__):
                importlib.import_module(f"{self._package}.{module.name}")
            self._is_loaded = True
        return self._entries
