"""Describe the public interface as plain data, in a way that works on every release."""

import dataclasses
import inspect
import json
import logging
import pkgutil
import re
from importlib import import_module

import click
from click.testing import CliRunner

import taskqueues
from taskqueues import App, Attempt, Job, JobState, TaskQueuesError
from taskqueues.cli import main
from taskqueues.settings import Settings

MODULES = ["", ".dimensions", ".cron", ".cursor", ".testing"]
ON_APP = ["jobs", "limits", "matcher", "crons", "cursors"]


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
            if name in ("App", "Limit", "Slice"):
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


def is_ours(thing):
    return thing.__module__.startswith("taskqueues.")


def modules():
    """Import all of the library but the parts that need Django, Alembic or a stack of their own."""
    found = pkgutil.walk_packages(taskqueues.__path__, "taskqueues.")
    names = [each.name for each in found if not re.search("contrib|migrations|local", each.name)]
    return map(import_module, names)


def loggers():
    found = [each for module in modules() for each in vars(module).values()]
    return sorted({each.name for each in found if type(each) is logging.Logger})


def errors():
    """Return the names under which results store the library's exceptions."""
    kinds = [each for module in modules() for each in vars(module).values() if type(each) is type]
    ours = [each for each in kinds if issubclass(each, TaskQueuesError)]
    return sorted({f"{each.__module__}:{each.__qualname__}" for each in ours})


def describe():
    with App(set_as_current=False) as app:
        return {
            "names": names(app),
            "flags": flags(main),
            "worker flags": {s: True for each in app.user_options["worker"] for s in each.opts},
            "job fields": {field.name: True for field in dataclasses.fields(Job)},
            "attempt fields": {field.name: True for field in dataclasses.fields(Attempt)},
            "job states": {state.name: state.value for state in JobState},
            "settings": {field.name: field.default for field in dataclasses.fields(Settings)},
            "system tasks": {name: True for name, task in app.tasks.items() if is_ours(task)},
            "loggers": dict.fromkeys(loggers(), True),
            "errors": dict.fromkeys(errors(), True),
        }


def printed(line):
    """Return what a command prints with `--json`."""
    done = CliRunner().invoke(main, [*line.split(), "--json"], catch_exceptions=False)
    return json.loads(done.stdout)
