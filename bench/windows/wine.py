"""Installing conda-forge's Python for Windows with our dependencies, and running it under Wine."""

import asyncio
import os
import shutil
import subprocess
import sys
from pathlib import Path

import rattler

ROOT = Path(__file__).resolve().parents[2]
_PYTHON = "3.11"


class Wine:
    """`folder` keeps the downloads and Wine's prefix between runs."""

    def __init__(self, folder: Path) -> None:
        if not shutil.which("wine"):
            sys.exit("Wine is not installed; on Debian: apt-get install wine wine64")
        self._folder = folder.resolve()
        self._home = self._folder / "python"
        # Under Wine 8, Python fails to start if its output is a file, so give it a pipe.
        piped = 'exec wine "$@" > >(trap "" INT; cat) 2>&1'
        self.python = ["bash", "-c", piped, "bash", str(self._home / "python.exe")]
        self.env = {
            "WINEPREFIX": str(self._folder / "wine"),
            "WINEDEBUG": "-all",
            "WINEDLLOVERRIDES": "mscoree,mshtml=",  # or Wine offers to download Mono and Gecko
            "PYTHONUNBUFFERED": "1",
            "PYTHONPYCACHEPREFIX": f"Z:{self._folder / 'bytecode'}",
            "PYTHONDONTWRITEBYTECODE": "",
            "no_proxy": "127.0.0.1",
        }

    def install(self) -> None:
        if not (done := self._home / ".installed").exists():
            asyncio.run(self._install_python())
            done.touch()
        # Unlike pip, uv evaluates markers such as `sys_platform` for the target.
        argv = [sys.executable, "-m", "uv", "pip", "install", "--quiet", "--python", sys.executable]
        argv += ["--python-platform=windows", f"--python-version={_PYTHON}"]
        argv += [f"--target={self._home / 'Lib' / 'site-packages'}", "--extra=gateway"]
        argv += ["--constraints=requirements-dev.txt", "--requirements=pyproject.toml"]
        subprocess.run([*argv, "gevent"], cwd=ROOT, check=True)
        # Wine's own services inherit the output of the first program, and would hold a pipe open.
        for command in (["wine", "winecfg", "-v", "win10"], ["wineserver", "--wait"]):
            self._quietly(command)
        self._quietly(["wineserver", "--persistent"])
        self._quietly(["wine", "wineboot"])

    def stop(self) -> None:
        """End the programs of this prefix, and no others."""
        self._quietly(["wineserver", "--kill"])

    def _quietly(self, argv: list[str]) -> None:
        nothing = subprocess.DEVNULL
        subprocess.run(argv, env=os.environ | self.env, stdout=nothing, stderr=nothing)

    async def _install_python(self) -> None:
        windows = rattler.Platform("win-64")
        records = await rattler.solve(
            ["conda-forge"], [f"python {_PYTHON}.*"], platforms=[windows, "noarch"]
        )
        await rattler.install(
            records,
            self._home,
            cache_dir=self._folder / "packages",
            platform=windows,
            show_progress=False,
        )
