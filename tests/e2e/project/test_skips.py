"""The list of allowed skips, tried on a small suite of its own."""

import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.client_side

CALLED = "import pytest\ndef test(): pytest.skip({!r})"
MARKED = "import pytest\n@pytest.mark.skip(reason={!r})\ndef test(): pass"
AT_IMPORT = "import pytest\npytest.importorskip('no_such_module', reason={!r})"


@pytest.mark.parametrize(
    ("suite", "reason", "ci", "passes"),
    [
        (CALLED, "this CPU lacks avx512", "1", True),
        (CALLED, "needs rclone", "", True),
        (CALLED, "needs rclone", "1", False),
        (MARKED, "flaky", "1", False),
        (AT_IMPORT, "needs timm", "1", False),
    ],
    ids=["allowed", "outside CI", "called", "marked", "at import"],
)
def test_a_skip_shows_its_reason_and_fails_ci_unless_allowed(tmp_path, suite, reason, ci, passes):
    (tmp_path / "test_it.py").write_text(suite.format(reason))
    env = {**os.environ, "CI": ci, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = [sys.executable, "-m", "pytest", "-q", "-p", "skips"]
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert reason in done.stdout
    assert ("doesn't allow in CI" not in done.stdout, done.returncode == 0) == (passes, passes)
