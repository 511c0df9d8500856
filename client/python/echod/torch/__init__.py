"""Loaders for PyTorch, in place of a DataLoader."""

from ._loader import Loader
from ._views import Dataset, Sampler

__all__ = ["Dataset", "Loader", "Sampler"]
