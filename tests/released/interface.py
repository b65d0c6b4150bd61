"""Describe the public interface as plain data, in a way that works on every release."""

import dataclasses
import inspect
import json
from importlib import import_module

import click
from click.testing import CliRunner

from taskqueues import App, Job, JobState
from taskqueues.cli import main
from taskqueues.settings import Settings

MODULES = ["", ".dimensions", ".cron", ".cursor", ".testing"]
ON_APP = ["jobs", "matcher", "crons", "cursors"]


def parameters(function):
    return [
        [each.name, each.kind.name, None if each.default is each.empty else repr(each.default)]
        for each in inspect.signature(function).parameters.values()
    ]


def methods(kind):
    public = {name: each for name, each in vars(kind).items() if not name.startswith("_")}
    return {name: parameters(each) for name, each in public.items() if inspect.isfunction(each)}


def names(app):
    found = {}
    for module in (import_module(f"taskqueues{suffix}") for suffix in MODULES):
        for name in module.__all__:
            thing = getattr(module, name)
            path = f"{module.__name__}.{name}"
            found[path] = parameters(thing) if inspect.isfunction(thing) else []
            if name in ("App", "Slice"):
                found[path] = parameters(thing)
            if name in ("App", "Clock", "Schedule"):
                found.update({f"{path}.{k}": v for k, v in methods(thing).items()})
    for part in ON_APP:
        found.update({f"app.{part}.{k}": v for k, v in methods(type(getattr(app, part))).items()})
    return found


def flags(command, path="taskqueues"):
    found = {
        path: {
            spelling: {"required": each.required, "flag": getattr(each, "is_flag", False)}
            for number, each in enumerate(command.params)
            for spelling in (each.opts if isinstance(each, click.Option) else [f"#{number}"])
        }
    }
    for name, below in getattr(command, "commands", {}).items():
        found.update(flags(below, f"{path} {name}"))
    return found


def describe():
    with App(set_as_current=False) as app:
        return {
            "names": names(app),
            "flags": flags(main),
            "worker flags": {s: True for each in app.user_options["worker"] for s in each.opts},
            "job fields": {field.name: True for field in dataclasses.fields(Job)},
            "job states": {state.name: state.value for state in JobState},
            "settings": {field.name: field.default for field in dataclasses.fields(Settings)},
            "system tasks": {name: True for name in app.tasks if "." not in name},
        }


def printed(line):
    """Return what a command prints with `--json`."""
    done = CliRunner().invoke(main, [*line.split(), "--json"], catch_exceptions=False)
    return json.loads(done.stdout)
