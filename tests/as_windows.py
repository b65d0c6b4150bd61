"""Importing this removes from the process the modules and names that Windows lacks.

`make windows ARGS=--record` writes the list, by comparing Linux's Python with Windows' under Wine.
"""

import ast
import json
import sys
from contextlib import suppress
from importlib import import_module
from pathlib import Path

_ROOT = Path(__file__).parent.parent
_MISSING = json.loads((_ROOT / "tests/vectors/not_on_windows.json").read_text())
# The local stack is refused on Windows before it is imported, and Django's app needs its settings.
_LEFT_OUT = ("taskqueues.local.", "taskqueues.contrib.django")
_SOURCES = {
    ".".join(path.relative_to(_ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in sorted((_ROOT / "taskqueues").rglob("*.py"))
}
OUR_MODULES = [name for name in _SOURCES if not name.startswith(_LEFT_OUT)]


def _import_dependencies():
    """Other packages have code of their own for Windows, which they choose as they are imported."""
    names = {"celery.bin.celery", "celery.apps.worker", "kombu.transport.redis"}
    for module in OUR_MODULES:
        for node in ast.parse(_SOURCES[module].read_text()).body:
            if isinstance(node, ast.Import):
                names.update(each.name for each in node.names)
            elif isinstance(node, ast.ImportFrom):
                names.update(f"{node.module}.{each.name}" for each in node.names)
    for name in sorted(name for name in names if not name.startswith("taskqueues")):
        with suppress(ModuleNotFoundError):  # its last part is not a module
            import_module(name)


_import_dependencies()
for _module, _names in _MISSING.items():
    for _name in (_names or "").split():
        vars(import_module(_module)).pop(_name, None)
sys.modules.update({module: None for module, names in _MISSING.items() if names is None})
# Celery checks for root only where it has found these modules.
vars(import_module("celery.platforms")).update(pwd=None, grp=None)
sys.platform = "win32"
