"""How long the daemon takes to refuse input past each limit, with its memory capped at 1 GB."""

import contextlib
import resource
import tempfile
import time
from pathlib import Path

import pytest

import echod
from common import Targets, peak_resident_bytes
from limits import CASES, unsaved_daemon


def main():
    targets = Targets()
    resource.setrlimit(resource.RLIMIT_NOFILE, resource.getrlimit(resource.RLIMIT_NOFILE)[1:] * 2)
    for case in CASES:
        with contextlib.ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            daemon = stack.enter_context(unsaved_daemon(wrapper=["prlimit", "--data=1000000000"]))
            attempt, words = case(daemon, folder, stack)
            start = time.perf_counter()
            with pytest.raises(echod.Error, match=words):
                attempt()
            seconds, peak = time.perf_counter() - start, peak_resident_bytes(daemon)
        targets.report(
            seconds < 1 and peak < 1e9, f"{case.__name__}: {seconds:.2f} s, {peak / 1e6:.0f} MB"
        )
    targets.exit()


if __name__ == "__main__":
    main()
