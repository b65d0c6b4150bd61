"""The SQL functions that `migrate` installs after the last migration."""

from importlib.resources import files


def routines() -> str:
    names = ("flow_control/flows.sql", "lifecycle/change_twin.sql", "lifecycle/add_jobs.sql")
    sources = (files(__package__) / name for name in names)
    return ";\n".join(source.read_text("utf-8") for source in sources)
