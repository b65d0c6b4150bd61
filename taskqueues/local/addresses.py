"""Remembers a stack's ports and socket folder, so that its URLs stay the same after a restart."""

import os
import socket
import stat
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from taskqueues.local.account import scratch_folder, server_account


class KeptPort:
    """The port on which one role of the stack in `folder` listened last time."""

    def __init__(self, folder: Path, role: str) -> None:
        self._file = folder / f"{role}.port"
        self._last = 0
        with suppress(OSError, ValueError):
            self._last = int(self._file.read_text())

    def choose(self) -> int:
        """Return the last port if it is free, or else 0, which lets the system pick one."""
        with socket.socket() as probe, suppress(OSError, OverflowError):
            # The servers set this too. Without it, recently closed connections block the port.
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind(("127.0.0.1", self._last))
            return self._last
        return 0

    def keep(self, url: str) -> str | None:
        """Remember the port of `url`. Return a warning if it is not the one of last time."""
        if not (port := urlsplit(url).port):  # FLOWER_UNIX_SOCKET is set
            return None
        self._file.write_text(f"{port}\n")
        if self._last in (0, port):
            return None
        return (
            f"Port {self._last} is not free, so the {self._file.stem} port is {port} from now on."
        )


def kept_socket_folder(folder: Path) -> Path:
    """Create a temporary folder for a stack's sockets, under the same name as last time."""
    record = folder / "sockets.path"
    with suppress(OSError, ValueError):
        last = Path(record.read_text())
        with suppress(FileExistsError):
            last.mkdir(0o700)
        # Anyone can write to /tmp, so another user may have taken the name in the meantime.
        found = last.lstat()
        is_ours = stat.S_ISDIR(found.st_mode) and found.st_uid == os.geteuid()
        if is_ours and last.name.startswith("taskqueues-"):
            last.chmod(0o711 if server_account() else 0o700)
            return last
    made = scratch_folder()
    record.write_text(str(made))
    return made
