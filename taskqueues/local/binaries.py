"""Finding PostgreSQL and Redis on this machine, or installing conda-forge's builds."""

import asyncio
import fcntl
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from taskqueues.errors import TaskQueuesError
from taskqueues.local.account import as_server, cache_folder, passable_folder
from taskqueues.model.text import first_line

_OLDEST_POSTGRES = 13
_INSTALLED_POSTGRES = 17
_OLDEST_REDIS = (6, 2)
# Debian, Red Hat and Homebrew keep PostgreSQL's server off PATH.
_POSTGRES_PLACES = (
    "usr/lib/postgresql/*/bin/postgres",
    "usr/pgsql-*/bin/postgres",
    "opt/homebrew/opt/postgresql@*/bin/postgres",
)


@cache
def postgres_folder(major: int | None = None) -> Path:
    """Return the folder that has `postgres` and `initdb`, installing them if necessary.

    With `major`, only that major version will do. Otherwise any supported version will.
    """
    for program in _postgres_programs():
        version = _version(program, **as_server())
        usable = version and (version[0] == major if major else version[0] >= _OLDEST_POSTGRES)
        if usable and program.with_name("initdb").exists():
            return program.parent
    major = major or _INSTALLED_POSTGRES
    return _install(f"postgresql-{major}", f"postgresql {major}.*")


@cache
def redis_program() -> Path:
    for name in ("redis-server", "valkey-server"):
        if (found := shutil.which(name)) and _version(Path(found)) >= _OLDEST_REDIS:
            return Path(found)
    return _install("redis", "redis-server >=7") / "redis-server"


def _postgres_programs() -> Iterator[Path]:
    if found := shutil.which("postgres"):
        yield Path(found).resolve()
    for pattern in _POSTGRES_PLACES:
        yield from sorted(Path("/").glob(pattern), reverse=True)


def _version(program: Path, **how: object) -> tuple[int, ...]:
    """Return () if the program cannot be run."""
    try:
        output = subprocess.check_output([program, "--version"], text=True, **how)  # type: ignore[call-overload]
    except (OSError, subprocess.CalledProcessError):
        return ()
    found = re.search(r"(\d+)(?:\.(\d+))?", output)
    return (int(found[1]), int(found[2] or 0)) if found else ()


def _install(name: str, spec: str) -> Path:
    prefix = cache_folder() / name
    done = prefix / ".installed"
    if done.exists():
        return prefix / "bin"
    with (passable_folder(cache_folder()) / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not done.exists():
            shutil.rmtree(prefix, ignore_errors=True)
            _fetch(spec, prefix)
            done.touch()
    return prefix / "bin"


def _fetch(spec: str, prefix: Path) -> None:
    package = spec.split()[0]
    try:
        import rattler
    except ImportError:
        raise TaskQueuesError(
            f"{package} is not on this machine; install it, or install taskqueues with the "
            "extra [local], which fetches it"
        ) from None

    async def solve_and_install() -> None:
        records = await rattler.solve(
            ["conda-forge"], [spec], virtual_packages=rattler.VirtualPackage.detect()
        )
        await rattler.install(records, prefix, cache_dir=prefix.with_name("packages"))

    print(f"Installing {package} from conda-forge into {prefix} ...", file=sys.stderr, flush=True)
    umask = os.umask(0o022)  # the server's user must be able to read it
    try:
        asyncio.run(solve_and_install())
    except Exception as error:
        raise TaskQueuesError(
            f"{package} could not be installed from conda-forge ({first_line(error)}); "
            "install it yourself, or set TASKQUEUES_DATABASE_URL and TASKQUEUES_BROKER_URL"
        ) from error
    finally:
        os.umask(umask)
