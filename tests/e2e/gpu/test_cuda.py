"""The GPU path, against stand-ins for the driver and for torch.cuda. tests/gpu has the checks."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from harness import BUILD

GPU = Path(__file__).parents[2] / "gpu"
DOUBLE = BUILD / "tests/gpu/.libs"
pytestmark = pytest.mark.skipif(not (DOUBLE / "libcuda.so.1").exists(), reason="built without nvcc")


def run(daemon, *command, **env):
    env = {**os.environ, "ECHOD_DIR": str(daemon.folder), "LD_LIBRARY_PATH": str(DOUBLE), **env}
    result = subprocess.run(command, env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.mark.parametrize(
    ("refused", "warning"),
    [
        ("nothing", None),
        ("read_only_pins", "the echo store cannot be pinned"),
        ("pins", "the ring cannot be pinned"),
        ("library_memory", "the GPU has no room"),
    ],
)
def test_the_library_gives_the_cpus_bits_and_reports_what_slows_it(daemon, train, refused, warning):
    daemon.put("train", **train)
    output = run(daemon, BUILD / "tests/gpu/cuda_client", DOUBLE_REFUSES=refused)
    assert "ok a_capture_survives" in output
    assert warning in output if warning else "warning" not in output


@pytest.mark.client_side
def test_the_torch_loader_keeps_cudas_rules(daemon, train):
    daemon.put("train", **train)
    output = run(daemon, sys.executable, GPU / "check_torch.py", "--double")
    assert "ok no_other_gpu_has_got_a_context" in output


@pytest.mark.client_side
def test_the_kernel_is_old_ptx_that_todays_assembler_takes(tmp_path):
    kernel = BUILD / "client/cuda/kernel.image"
    ptx = kernel.read_text()
    assert float(re.search(r"^\.version (\S+)", ptx, re.M)[1]) <= 7.0  # driver 450's
    assert "\n.target sm_50\n" in ptx
    assert "div.rn.f32" in ptx
    assert not re.search(
        r"\b(fma|mad)\.\S*f32|approx|ftz|\.extern", ptx
    )  # so the bits are the CPU's
    ptxas = shutil.which("ptxas", path=f"{os.environ['PATH']}:/usr/local/cuda/bin")
    for gpu in ("sm_75", "sm_90"):
        subprocess.run([ptxas, f"-arch={gpu}", kernel, "-o", tmp_path / gpu], check=True)
