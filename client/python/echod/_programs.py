"""The programs inside the package, which pip's scripts hand over to."""

from __future__ import annotations

import os
import shutil
import signal
import sys
from pathlib import Path

from .errors import Error


def find(name: str) -> str:
    """The package's own comes first. A distribution's package has them on the PATH instead."""
    found = shutil.which(name, path=Path(__file__).with_name("bin")) or shutil.which(name)
    if not found:
        raise Error(f"the program {name} isn't on the PATH; install the package with pip")
    return found


def _become(name: str) -> None:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execv(Path(__file__).with_name("bin") / name, [name, *sys.argv[1:]])


def echod() -> None:
    _become("echod")


def echoctl() -> None:
    _become("echoctl")
