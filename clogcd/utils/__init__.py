"""Errors, file I/O, text, progress and process setup. Imports nothing else from clogcd."""
