"""echod.torch on a real GPU: both paths must give the CPU's batches while the GPU is kept busy."""

import itertools
import time
import warnings

import torch

import echod.torch
from echod import _cuda

SETTINGS = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
ECHO = {"factor": 3, "at": "after_augment"}


def check(dtype, direct):
    settings = {"dtype": dtype, "echo": ECHO, **(SETTINGS if dtype.is_floating_point else {})}
    busy = torch.randn(4096, 4096, device="cuda")
    with echod.torch.Loader("train", device="cuda", direct=direct, **settings) as loader:
        start, seen = time.perf_counter(), []
        for _ in range(30):
            images, labels = next(loader)
            busy @ busy
            seen.append((images.clone(), labels.clone()))
        torch.cuda.synchronize()
        seconds = time.perf_counter() - start
    assert images.is_contiguous(memory_format=torch.channels_last)
    with echod.torch.Loader("train", **settings) as reference:
        for got in seen:
            torch.testing.assert_close(got, next(reference), check_device=False)
    print(f"ok {dtype}, direct={direct}: 30 steps in {seconds:.2f} s")


def refuse(*arguments):
    raise echod.Error("turned off for this check")


def main():
    dtypes = [torch.float32, torch.float16, torch.bfloat16, torch.uint8]
    warnings.filterwarnings("error", "echod")  # a fallback mustn't pass for the real thing
    for dtype, direct in itertools.product(dtypes, (False, True)):
        check(dtype, direct)
    print("and through torch's own copy:")
    warnings.filterwarnings("ignore", "echod")
    _cuda.Uploader = refuse
    for dtype in dtypes:
        check(dtype, False)


if __name__ == "__main__":
    main()
