"""The SQL functions that `migrate` installs after the last migration."""

from importlib.resources import files


def routines() -> str:
    sources = (
        files(__package__) / name for name in ("flows.sql", "change_twin.sql", "add_jobs.sql")
    )
    return ";\n".join(source.read_text("utf-8") for source in sources)
