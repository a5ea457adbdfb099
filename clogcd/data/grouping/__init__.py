"""Infers which images belong to one patient, lesion, slide or study."""
