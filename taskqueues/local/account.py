"""Chooses the OS user that runs PostgreSQL, and creates folders that this user can access.

PostgreSQL refuses to run as root. So if we are root, we start it as another user.
"""

import os
import pwd
import subprocess
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from taskqueues.errors import TaskQueuesError


@cache
def server_account() -> pwd.struct_passwd | None:
    """Return the unprivileged user to run PostgreSQL as, or None if we are not root."""
    if os.geteuid() != 0:
        return None
    for name in ("postgres", "nobody"):
        with suppress(KeyError):
            return pwd.getpwnam(name)
    raise TaskQueuesError("PostgreSQL cannot run as root; add a user 'postgres', or run as another")


def as_server() -> dict[str, Any]:
    """Return the `subprocess` arguments that start a program as PostgreSQL's user."""
    account = server_account()
    switch = account and {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": []}
    return {"cwd": "/", **(switch or {})}


def server_can_enter(path: Path) -> bool:
    return subprocess.run(["/bin/sh", "-c", 'test -x "$0"', path], **as_server()).returncode == 0


def private_folder(path: Path, *, for_server: bool = False) -> Path:
    path.mkdir(mode=0o700, exist_ok=True)
    if for_server and (account := server_account()):
        os.chown(path, account.pw_uid, account.pw_gid)
    return path


def passable_folder(path: Path) -> Path:
    """Create a folder and its parents so that PostgreSQL's user can enter, whatever the umask."""
    if not path.exists():
        passable_folder(path.parent)
        path.mkdir(exist_ok=True)
        path.chmod(0o711 if server_account() else 0o700)
    return path


def scratch_folder() -> Path:
    """Create a temporary folder that PostgreSQL can reach, with a path short enough for sockets."""
    base = Path(tempfile.gettempdir())
    if len(os.fsencode(base)) > 50 or not server_can_enter(base):
        base = Path("/tmp")
    path = Path(tempfile.mkdtemp(prefix="taskqueues-", dir=base))
    path.chmod(0o711 if server_account() else 0o700)
    return path


def cache_folder() -> Path:
    return _folder("/var/cache", "XDG_CACHE_HOME", ".cache")


def state_folder() -> Path:
    return _folder("/var/lib", "XDG_STATE_HOME", ".local/state")


def _folder(for_root: str, variable: str, in_home: str) -> Path:
    base = for_root if server_account() else os.environ.get(variable) or Path.home() / in_home
    return Path(base) / "taskqueues"
