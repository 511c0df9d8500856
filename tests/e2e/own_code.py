"""Data sets and functions as users write them. They are in a module so that spawn can load them."""

import collections
import dataclasses
import itertools
import random

import numpy as np
import torch
from torch.utils import data

Pair = collections.namedtuple("Pair", "index half")


@dataclasses.dataclass
class Record:
    index: int
    values: torch.Tensor


class Made(data.Dataset):
    def __init__(self, count, make):
        self.count, self.make = count, make

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        return self.make(index)


class Grouped(Made):
    def __getitem__(self, index):
        raise AssertionError("__getitems__ comes first")

    def __getitems__(self, indices):
        return [self.make(index) for index in indices]


class Counting(data.IterableDataset):
    """Divides its numbers among the workers, unevenly."""

    def __init__(self, count, make=int):
        self.count, self.make = count, make

    def numbers(self):
        info = data.get_worker_info()
        own, parts = (info.id, info.num_workers) if info else (0, 1)
        return [n for n in range(self.count) if n * n // 7 % parts == own]

    def __iter__(self):
        return map(self.make, self.numbers())


class SizedCounting(Counting):
    def __len__(self):
        return self.count


class Stateful(Counting):
    """Can't be skipped through: an item says how many its iterator has made."""

    at = start = 0

    def __iter__(self):
        self.at, self.start = self.start, 0
        for number in self.numbers()[self.at :]:
            self.at += 1
            yield self.make(number)

    def state_dict(self):
        return {"at": self.at}

    def load_state_dict(self, state):
        self.start = state["at"]


def draws():
    return torch.tensor([random.random(), np.random.rand(), torch.rand(()).item()])


def noisy(index):
    return {"index": index, "read": draws(), "use": torch.zeros(3)}


def add_noise(sample):
    sample["use"] += draws()  # in place, which must not reach the next use
    return sample


def frozen(value):
    """Equal only for the same types, shapes and bytes."""
    if isinstance(value, torch.Tensor):
        flat = (
            value.as_subclass(torch.Tensor).flatten().clone(memory_format=torch.contiguous_format)
        )
        return (
            type(value),
            value.dtype,
            tuple(value.shape),
            flat.view(torch.uint8).numpy().tobytes(),
        )
    if isinstance(value, np.ndarray):
        return np.ndarray, value.dtype, value.shape, value.tobytes()
    if dataclasses.is_dataclass(value):
        return type(value), frozen(vars(value))
    if isinstance(value, dict):
        return type(value), tuple((key, frozen(part)) for key, part in value.items())
    if isinstance(value, (list, tuple)):
        return type(value), tuple(map(frozen, value))
    return type(value), value


def epochs(loader, count, first=0):
    """Goes through them as a script does."""
    for epoch in range(first, first + count):
        if hasattr(loader.sampler, "set_epoch"):
            loader.sampler.set_epoch(epoch)
        for batch in loader:
            yield epoch, batch


def run(loader, count, steps=None, first=0):
    batches = itertools.islice(epochs(loader, count, first), steps)
    return [(epoch, frozen(batch)) for epoch, batch in batches]
