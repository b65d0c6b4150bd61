"""Sending an array as one string. PostgreSQL parses that much faster than psycopg2's ARRAY[...]."""

from collections.abc import Iterable


def array_literal(values: Iterable[object]) -> str:
    elements = [
        "NULL" if value is None else '"' + str(value).replace("\\", r"\\").replace('"', r"\"") + '"'
        for value in values
    ]
    return "{" + ",".join(elements) + "}"
