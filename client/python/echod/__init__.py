"""Training batches from a local echod, through shared memory."""

import importlib
from types import ModuleType

from .batch import BadSample, Batch
from .daemon import Daemon
from .errors import BadSampleWarning, DataWarning, Error, StallWarning
from .loader import Loader

__all__ = [
    "BadSample",
    "BadSampleWarning",
    "Batch",
    "Daemon",
    "DataWarning",
    "Error",
    "Loader",
    "StallWarning",
]


def __getattr__(name: str) -> ModuleType:
    """`echod.torch` is imported at its first use, so the package works without torch."""
    if name != "torch":
        raise AttributeError(f"module 'echod' has no attribute {name!r}")
    return importlib.import_module(".torch", __name__)
