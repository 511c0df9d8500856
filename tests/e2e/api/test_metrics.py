"""The metrics for Prometheus."""

import subprocess

import pytest

from harness import tool
from watched import fetch

pytestmark = pytest.mark.filterwarnings("ignore::echod.BadSampleWarning")


def test_metrics(busy):
    text = fetch(busy, "/metrics")
    assert 'echod_stream_delivered_samples_total{stream="a\\"b\\\\c <i>$(x)"} 80\n' in text
    assert "echod_trainers 1\n" in text
    checked = subprocess.run(
        [tool("promtool"), "check", "metrics"], input=text, capture_output=True, text=True
    )
    assert checked.returncode == 0, checked.stderr
