"""What scripts and frameworks ask of a DataLoader's data set and samplers."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from torch.utils.data import DistributedSampler


class Step(NamedTuple):
    """Stands in place of a batch's list of indices."""

    take: Callable[[], Any]


class Dataset:
    """What scripts ask of `loader.dataset`."""

    def __init__(self, samples: int | None, classes: list[str] | None) -> None:
        self._samples = samples
        self.classes = classes

    def __len__(self) -> int:
        if self._samples is None:
            raise TypeError("this source's samples haven't been counted")
        return self._samples

    def __getitems__(self, step: object) -> Any:
        if not isinstance(step, Step):
            raise TypeError("an echod loader's data set has no single samples; iterate the loader")
        return step.take()


class Sampler(Dataset, DistributedSampler[int]):
    """What scripts ask of `loader.sampler`. Its length is a rank's samples in an epoch.

    Some scripts call `set_epoch` only on a DistributedSampler, so it is one.
    """

    def __init__(
        self,
        samples: int | None,
        set_epoch: Callable[[int], None],
        rank: int = 0,
        num_replicas: int = 1,
    ) -> None:
        Dataset.__init__(self, samples, None)
        self._set_epoch = set_epoch
        self.rank, self.num_replicas = rank, num_replicas

    @property
    def num_samples(self) -> int:  # type: ignore[override]
        return len(self)

    def set_epoch(self, epoch: int) -> None:
        self._set_epoch(epoch)

    def __iter__(self) -> Iterator[int]:
        raise TypeError("the daemon chooses an echod loader's samples; see `loader.latest.ids`")


class BatchSampler:
    """An epoch's steps. Accelerate's `skip_first_batches` builds a DataLoader on it, which then
    reads nothing for the steps that it skips."""

    def __init__(
        self,
        steps: Callable[[], Iterator[Step]],
        length: Callable[[], int],
        set_epoch: Callable[[int], None],
        batch_size: int,
    ) -> None:
        self._steps, self._length = steps, length
        self.set_epoch, self.batch_size = set_epoch, batch_size

    def __iter__(self) -> Iterator[Step]:
        return self._steps()

    def __len__(self) -> int:
        return self._length()
