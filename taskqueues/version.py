"""This release's version. `pyproject.toml` has it too, and a test compares the two."""

VERSION = "0.4.0"
