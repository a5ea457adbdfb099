"""Backbones, the classifier built on them, prediction and export."""
