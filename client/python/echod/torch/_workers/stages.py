"""Divides users' code into what runs once for each read and what runs once for each use."""

from __future__ import annotations

import bisect
import copy
import importlib
from collections.abc import Callable
from typing import Any, NamedTuple

from torch.utils.data import ConcatDataset, Subset

from .tasks import Code, Delivered
from .translate import apply, flatten

Function = Callable[[Any], Any]

# Classes whose __getitem__ gives transform(x), then other things that don't depend on it.
_FIRST_TRANSFORMED = (
    "CIFAR10 CLEVRClassification Caltech101 Caltech256 CelebA DTD DatasetFolder FER2013 "
    "FGVCAircraft FakeData Flickr30k Flickr8k Flowers102 Food101 GTSRB HMDB51 INaturalist "
    "Imagenette Kinetics LFWPeople LSUNClass MNIST Omniglot PCAM QMNIST RenderedSST2 SBU SEMEION "
    "STL10 SUN397 SVHN StanfordCars UCF101 USPS WIDERFace"
)
# Those that give transforms(image, target).
_BOTH_TRANSFORMED = (
    "Cityscapes CocoDetection Kitti OxfordIIITPet Places365 SBDataset VOCDetection VOCSegmentation"
)
_ATTRIBUTES = {
    **{("torchvision", name): "transform" for name in _FIRST_TRANSFORMED.split()},
    **{("torchvision", name): "transforms" for name in _BOTH_TRANSFORMED.split()},
    ("timm", "ImageDataset"): "transform",
}


class Stages(NamedTuple):
    read: Function
    use: Function | None
    read_name: str
    use_name: str
    read_many: Function | None = None
    repeatable: bool = False  # a task leaves its inputs as they were


def known_class(dataset: object) -> tuple[str, str]:
    """The package and the class that the data set has its __getitem__ from."""
    getter = getattr(type(dataset), "__getitem__", None)
    if getattr(dataset, "__getitems__", None):
        return "", ""
    module, name = getattr(getter, "__module__", "") or "", getattr(getter, "__qualname__", "")
    return module.partition(".")[0], name.partition(".")[0]


def _split_parts(dataset: Any) -> tuple[Function, Function] | None:
    splits = [split(part) for part in dataset.datasets]
    if not any(splits):
        return None

    def read(index: int) -> tuple[int, Any]:
        index += len(dataset) * (index < 0)
        part = bisect.bisect_right(dataset.cumulative_sizes, index)
        index -= dataset.cumulative_sizes[part - 1] if part else 0
        both = splits[part]
        return part, both[0](index) if both else dataset.datasets[part][index]

    def use(sample: tuple[int, Any]) -> Any:
        both = splits[sample[0]]
        return both[1](sample[1]) if both else sample[1]

    return read, use


def split(dataset: Any) -> tuple[Function, Function] | None:
    """A known data set's reading and its transform. The data set itself stays as it is."""
    if type(dataset) is ConcatDataset:
        return _split_parts(dataset)
    if type(dataset) is Subset:
        inner = split(dataset.dataset)
        return inner and (lambda index: inner[0](dataset.indices[index]), inner[1])
    attribute = _ATTRIBUTES.get(known_class(dataset))
    transform = attribute and getattr(dataset, attribute, None)
    if not attribute or not transform:
        return None
    bare = copy.copy(dataset)
    setattr(bare, attribute, None)
    if attribute == "transform":
        return bare.__getitem__, lambda sample: (transform(sample[0]), *sample[1:])

    def use_both(sample: tuple[Any, Any]) -> tuple[Any, Any]:
        image, target = transform(*sample)
        return image, target

    return bare.__getitem__, use_both


def innermost(dataset: Any) -> tuple[Any, Callable[[int], int]]:
    """The data set beneath any subsets, and the index that a sample has there."""
    if type(dataset) is not Subset:
        return dataset, int
    inner, locate = innermost(dataset.dataset)
    return inner, lambda index: locate(dataset.indices[index])


def _after_daemon(dataset: Any, native: tuple[int, ...]) -> tuple[Function, Function]:
    folder, locate = innermost(dataset)
    rest = [step for place, step in enumerate(flatten(folder.transform)) if place not in native]
    pillow = importlib.import_module("PIL.Image")

    def read(row: Delivered) -> tuple[Any, Any]:
        target = folder.samples[locate(row.id)][1]
        if folder.target_transform is not None:
            target = folder.target_transform(target)
        return row.value, target

    return read, lambda sample: (apply(rest, pillow.fromarray(sample[0])), sample[1])


def _chain(first: Function | None, second: Function | None) -> Function | None:
    return (lambda sample: second(first(sample))) if first and second else first or second


def stages_of(code: Code) -> Stages:
    dataset, per_read = code.dataset, code.per_read
    if dataset is None:
        fields: Function = lambda row: dict(row.value)  # noqa: E731
        return Stages(_chain(fields, per_read) or fields, code.per_use, "per_read", "per_use")
    both = split(dataset) if code.native is None else _after_daemon(dataset, code.native)
    if both:
        use_name = "the data set's transform" + (" or per_use" if code.per_use else "")
        use = _chain(both[1], code.per_use)
        return Stages(both[0], use, "__getitem__", use_name, None, code.native is None)
    in_groups = code.batched and getattr(innermost(dataset)[0], "__getitems__", None)
    read_many = dataset.__getitems__ if in_groups else None
    read: Any = getattr(dataset, "__getitem__", None)
    return Stages(read, code.per_use, "__getitem__", "per_use", read_many, True)
