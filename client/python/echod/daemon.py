"""Daemons that need no root: a private one, and the user's own that loaders start."""

from __future__ import annotations

import contextlib
import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

from . import _cores, _native, _programs
from .errors import Error

_IDLE_EXIT_SECONDS = 60
_START_SECONDS = 10


def start_own(among_ranks: bool) -> str:
    """Returns the runtime directory. Of ranks that race here, the directory's lock picks one."""
    command = [_programs.find("echod"), "--background", "--idle-exit", str(_IDLE_EXIT_SECONDS)]
    # It will serve other scripts too, which must not get the credentials of this one.
    environment = {**os.environ, "ECHOD_JOB_CREDENTIALS_ONLY": "1"}
    deadline = time.monotonic() + _START_SECONDS
    while True:
        # It serves all the ranks, and sizes its workers from the cores that it inherits.
        with _cores.of_job() if among_ranks else contextlib.nullcontext():
            started = subprocess.run(
                command, stdin=subprocess.DEVNULL, capture_output=True, text=True, env=environment
            )
        try:
            return _native.find_daemon(None)
        except Error:
            if time.monotonic() > deadline:
                raise Error(f"cannot start a daemon: {started.stderr.strip()}") from None
        time.sleep(0.1)


class Daemon:
    """A private daemon, which stops at `close()` or when this process ends.

    Within its `with` block, ECHOD_DIR points loaders and child processes at it.
    """

    def __init__(
        self,
        *,
        config: str | os.PathLike[str] | None = None,
        threads: int | None = None,
        memory: int | str | None = None,
        runtime_dir: str | os.PathLike[str] | None = None,
        listen: str | None = None,
        cache_dir: str | os.PathLike[str] | None = None,
        cache_size: int | str | None = None,
    ) -> None:
        self._scratch = Path(tempfile.mkdtemp(prefix="echod-"))
        self.runtime_dir = os.path.abspath(runtime_dir or self._scratch)
        flags = {
            "config": config,
            "threads": threads,
            "memory": memory,
            "listen": listen,
            "cache-dir": cache_dir and os.path.expanduser(cache_dir),
            "cache-size": cache_size,
            "exit-with": os.getpid(),
        }
        command = [_programs.find("echod"), f"--runtime-dir={self.runtime_dir}"]
        command += [f"--{flag}={value}" for flag, value in flags.items() if value is not None]
        with (self._scratch / "log").open("wb") as log:
            # In a session of its own, so that Ctrl-C leaves it up while a checkpoint is saved.
            self._process = subprocess.Popen(command, stderr=log, start_new_session=True)
        while " ready in " not in self.log:
            if self._process.poll() is not None:
                message = self.log.strip()
                self.close()
                raise Error(message)
            time.sleep(0.005)

    @property
    def log(self) -> str:
        return (self._scratch / "log").read_text(errors="replace")

    def close(self) -> None:
        self._process.terminate()
        self._process.wait()
        shutil.rmtree(self._scratch, ignore_errors=True)

    def __enter__(self) -> Daemon:
        self._outer_dir = os.environ.get("ECHOD_DIR")
        os.environ["ECHOD_DIR"] = self.runtime_dir
        return self

    def __exit__(self, *exception: object) -> None:
        os.environ.pop("ECHOD_DIR", None)
        if self._outer_dir is not None:
            os.environ["ECHOD_DIR"] = self._outer_dir
        self.close()
