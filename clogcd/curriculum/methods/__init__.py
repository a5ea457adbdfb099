"""The curriculum methods, one module each. Each registers a `CurriculumMethod`."""
