"""echod.torch.Loader in place of a DataLoader."""

import gc
import os
import signal
import subprocess
import sys
import threading
import weakref

import numpy as np
import pytest
import torch
from torchvision.transforms import functional

import echod
from harness import CROP_AND_FLIP, take, wait_until

pytestmark = pytest.mark.client_side
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
AHEAD = pytest.mark.parametrize("transform", [None, tuple], ids=["plain", "ahead"])


@pytest.fixture
def settings(daemon, small):
    return {
        "source": small,
        "batch_size": 8,
        "augment": CROP_AND_FLIP,
        "runtime_dir": daemon.folder,
    }


@pytest.mark.parametrize("direct", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_images_have_torchvisions_bits(settings, dtype, direct):
    settings["echo"] = {"factor": 2, "at": "after_augment"}
    loader = echod.torch.Loader(**settings, dtype=dtype, mean=MEAN, std=STD, direct=direct)
    for (images, labels), raw in zip(loader, echod.Loader(**settings)):
        wanted = torch.stack([functional.to_tensor(image) for image in raw["image"]])
        assert torch.equal(images, functional.normalize(wanted, MEAN, STD).to(dtype))
        assert images.is_contiguous(memory_format=torch.channels_last)
        assert labels.dtype == torch.int64
        assert labels.tolist() == raw["label"].tolist()


@pytest.mark.parametrize("std", [1e-6, 1e-3, 1e3, 1e7])
def test_half_precision_rounds_as_torch_does_at_its_limits(settings, std):
    exact, _ = next(echod.torch.Loader(**settings, mean=0.5, std=std))
    for dtype in (torch.float16, torch.bfloat16):
        images, _ = next(echod.torch.Loader(**settings, mean=0.5, std=std, dtype=dtype))
        assert torch.equal(images, exact.to(dtype))


@AHEAD
@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32])
def test_a_list_holds_a_whole_epoch_and_in_place_work_is_safe(settings, dtype, transform):
    settings.update(dtype=dtype, transform=transform, echo={"factor": 3, "at": "after_batch"})
    epoch = list(echod.torch.Loader(**settings))
    assert len(epoch) == 25
    for kept, (images, labels) in zip(epoch, echod.torch.Loader(**settings)):
        assert torch.equal(kept[0], images)
        assert torch.equal(kept[1], labels)
        images.zero_()
        labels.zero_()


def test_what_scripts_touch_is_truthful(settings):
    loader = echod.torch.Loader(**settings, rank=2, world_size=3)
    assert (len(loader), len(loader.dataset), len(loader.sampler)) == (8, 203, 64)
    assert (loader.batch_size, loader.drop_last) == (8, True)
    loader.sampler.set_epoch(2)
    next(loader)
    assert loader.latest.step == 16
    val = echod.torch.Loader(**settings, mode="eval", rank=2, world_size=3)
    assert (len(val.sampler), sum(len(labels) for _, labels in val)) == (68, 67)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"dtype": torch.int32}, "dtype: want"),
        ({"mean": (1, 2)}, "mean: want 1 or 3"),
        ({"std": 0}, "none 0"),
        ({"dtype": torch.uint8, "mean": MEAN}, "need a floating-point dtype"),
        ({"mean": MEAN, "fields": {"image": {"as": "image", "channels": 1}}}, "has 1 channel"),
    ],
)
def test_bad_arguments_are_named(settings, change, message):
    with pytest.raises(echod.Error, match=message):
        echod.torch.Loader(**settings, **change)


def test_a_transform_runs_ahead_of_the_step_and_a_state_does_not_count_that(settings):
    calls = []

    def transform(batch):
        calls.append(threading.get_ident())
        return {"labels": batch[1] + 100}

    loader = echod.torch.Loader(**settings, transform=transform)
    take(loader, 5)
    wait_until(lambda: len(calls) == 6)
    assert threading.get_ident() not in calls
    state, wanted = loader.state_dict(), [batch["labels"].tolist() for batch in loader]
    assert (state["step"], len(wanted)) == (5, 20)
    loader.load_state_dict(state)
    assert [batch["labels"].tolist() for batch in loader] == wanted


def test_a_transform_that_raises_loses_no_batch(settings):
    outcomes = iter([1, 0, 1, 1])
    loader = echod.torch.Loader(**settings, transform=lambda batch: 1 / next(outcomes))
    next(loader)
    with pytest.raises(ZeroDivisionError):
        next(loader)
    next(loader)
    assert loader.latest.step == 1


@AHEAD
def test_each_evaluation_starts_over_after_a_break(settings, transform):
    loader = echod.torch.Loader(**settings, mode="eval", transform=transform)
    for _ in range(2):
        next(iter(loader))
        assert torch.cat([labels for _, labels in loader]).tolist() == [i % 10 for i in range(203)]


@AHEAD
def test_a_forgotten_loader_detaches(daemon, settings, transform):
    loader = echod.torch.Loader(**settings, transform=transform)
    next(loader)
    gone = weakref.ref(loader)
    del loader
    wait_until(lambda: gc.collect() is not None and gone() is None)
    wait_until(lambda: daemon.call("GET", "/v1/status")["trainers"] == 0)


def test_fields_export_through_dlpack_without_a_copy(settings):
    loader = echod.Loader(**settings)
    batch = next(loader)
    address, wanted = batch["image"].ctypes.data, batch["image"].copy()
    tensor = torch.from_dlpack(batch["image"])
    assert torch.from_dlpack(batch["label"]).tolist() == batch["label"].tolist()
    del batch
    take(loader, 30)
    assert tensor.data_ptr() == address
    assert np.array_equal(tensor, wanted)


def test_the_package_imports_without_torch():
    script = "import sys\nsys.modules['torch'] = None\nimport echod\nechod.Loader"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_fork_and_ctrl_c_work_while_a_thread_works_ahead(daemon, settings):
    del settings["runtime_dir"]
    daemon.put("s", **settings)
    script = """
import echod.torch, os, sys
loader = echod.torch.Loader('s', transform=tuple)
next(loader)
if not os.fork():
    try:
        next(loader)
    except echod.Error:
        sys.exit(0)
    os._exit(1)
assert os.wait()[1] == 0 and len(list(loader)) == 24
print()
while True:
    next(loader)
"""
    env, pipe = {**os.environ, "ECHOD_DIR": str(daemon.folder)}, subprocess.PIPE
    with subprocess.Popen(
        [sys.executable, "-uc", script], env=env, stdout=pipe, stderr=pipe
    ) as child:
        assert child.stdout.readline(), child.stderr.read()
        daemon.call("PATCH", "/v1/streams/s", {"read_limit": 1})
        wait_until(lambda: daemon.stats("s")["stall"] > 0.9)
        child.send_signal(signal.SIGINT)
        assert b"KeyboardInterrupt" in child.communicate()[1]
