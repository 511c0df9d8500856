"""Training batches from a local echod, through shared memory."""

from .batch import BadSample, Batch
from .errors import BadSampleWarning, Error
from .loader import Loader

__all__ = ["BadSample", "BadSampleWarning", "Batch", "Error", "Loader"]
