"""Resolves the user's settings through ordered layers of defaults."""

from clogcd.presets.resolution import resolve_config

__all__ = ["resolve_config"]
