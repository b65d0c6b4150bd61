"""Finding where source code reaches into the insides of another library.

That is any of these:
- a name with an underscore that no class of ours declares, or that the library declares too;
- such a name that a subclass of the library's class overrides or reads from `self`;
- a patch: an assignment to a name that the library has a function of, or to any attribute of
  something that is imported from it. In the package `patches`, every assignment counts.
"""

import ast
import builtins
from collections import namedtuple
from functools import cache
from importlib import import_module
from pathlib import Path

LIBRARIES = ("billiard", "celery", "flower", "kombu")

_PYTHONS = {
    *(name for kind in (type, Exception, dict, lambda: 0, builtins) for name in dir(kind)),
    *dir(namedtuple("Any", "")),
    *("__func__", "__stdout__", "__stderr__", "__all__", "__wrapped__", "__file__", "_exit"),
    *("__cause__", "__enter__", "__exit__", "__next__"),
}


def _is_own(node):
    return isinstance(node, ast.Name) and node.id in ("self", "cls")


def _declared_in(scope):
    """Yield the names that a class or a module gives to itself or to its instances."""
    for node in scope.body:
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            yield node.name
        for target in getattr(node, "targets", [getattr(node, "target", None)]):
            yield from (n.id for n in ast.walk(target or ast.Pass()) if isinstance(n, ast.Name))
    for node in ast.walk(scope):
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            yield from [node.attr] if _is_own(node.value) else []


def _classes(tree):
    return [node for node in ast.walk(tree) if isinstance(node, ast.ClassDef)]


@cache
def _their_trees():
    folders = [Path(import_module(name).__file__).parent for name in LIBRARIES]
    return [ast.parse(path.read_text()) for folder in folders for path in folder.rglob("*.py")]


@cache
def _theirs():
    scopes = [scope for tree in _their_trees() for scope in (tree, *_classes(tree))]
    return {name for scope in scopes for name in _declared_in(scope)}


@cache
def _their_functions():
    nodes = [node for tree in _their_trees() for node in ast.walk(tree)]
    return {n.name for n in nodes if isinstance(n, ast.FunctionDef) and not n.decorator_list}


def _imports(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and node.module.split(".")[0] in LIBRARIES:
            yield from node.names
        elif isinstance(node, ast.Import):
            yield from (each for each in node.names if each.name.split(".")[0] in LIBRARIES)


def _root(node):
    return _root(node.value) if isinstance(node, ast.Attribute) else getattr(node, "id", None)


def _attributes(tree, *, items_too=False):
    """Yield the object, the name and whether it is written, also for `getattr` and its like."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute):
            yield node.value, node.attr, not isinstance(node.ctx, ast.Load)
        elif isinstance(node, ast.Subscript) and isinstance(node.value, ast.Attribute):
            if items_too and not isinstance(node.ctx, ast.Load):
                yield node.value.value, node.value.attr, True
        elif isinstance(node, ast.Call) and getattr(node.func, "id", "").endswith("attr"):
            name = getattr(node.args[1], "value", None)
            if isinstance(name, str):
                yield node.args[0], name, node.func.id in ("setattr", "delattr")


def reaching_in(sources):
    """Map each path to the foreign names that its source uses."""
    trees = {path: ast.parse(source) for path, source in sources.items()}
    ours = {name for t in trees.values() for each in _classes(t) for name in _declared_in(each)}
    allowed = _PYTHONS | ours - _theirs()
    found = {}
    for path, tree in trees.items():
        imported = list(_imports(tree))
        names = {each.name for each in imported if each.name.startswith("_")}
        foreign = {each.asname or each.name.split(".")[0] for each in imported}
        for owner, name, is_written in _attributes(tree, items_too="/patches/" in path):
            is_private = name.startswith("_") and name not in allowed
            is_patch = is_written and (
                name in _their_functions() or _root(owner) in foreign or "/patches/" in path
            )
            is_foreign = not _is_own(owner) or (is_patch and owner.id == "cls")
            if is_foreign and (is_private or is_patch):
                names.add(name)
        for each in _classes(tree):
            bases = {n.id for b in each.bases for n in ast.walk(b) if isinstance(n, ast.Name)}
            if bases & foreign:
                used = {name for owner, name, _ in _attributes(each) if _is_own(owner)}
                private = {n for n in (*used, *_declared_in(each)) if n.startswith("_")}
                names |= private & _theirs() - _PYTHONS
        found[path] = names
    return {path: names for path, names in found.items() if names}
