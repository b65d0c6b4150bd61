"""This release's version. A test checks that `pyproject.toml` has the same one."""

VERSION = "0.4.0"
