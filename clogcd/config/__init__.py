"""The settings: their schema and their validators."""
