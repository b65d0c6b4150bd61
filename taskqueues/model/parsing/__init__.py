"""Parsing what users type on a command line, in a setting or in a file.

`durations.py` reads times, `pairs.py` reads `key=value` lists, and `files.py` reads JSON and TOML.
"""
