"""Who runs PostgreSQL, which refuses to run as root, and where that user can get to."""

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
    """Return the unprivileged user to switch to, or None if we are one."""
    if os.geteuid() != 0:
        return None
    for name in ("postgres", "nobody"):
        with suppress(KeyError):
            return pwd.getpwnam(name)
    raise TaskQueuesError("PostgreSQL cannot run as root; add a user 'postgres', or run as another")


def as_server() -> dict[str, Any]:
    """Return the arguments that make `subprocess` start a program as that user."""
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
    """Make a folder that the server's user can pass through, whatever the umask."""
    if not path.exists():
        passable_folder(path.parent)
        path.mkdir(exist_ok=True)
        path.chmod(0o711 if server_account() else 0o700)
    return path


def scratch_folder() -> Path:
    """Make a temporary folder that the server can reach, short enough to hold sockets."""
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
