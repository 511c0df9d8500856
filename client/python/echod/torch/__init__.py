"""Loaders for PyTorch, in place of a DataLoader."""

from ._loader import Loader
from ._views import Dataset, Sampler
from .dataloader import DataLoader

__all__ = ["DataLoader", "Dataset", "Loader", "Sampler"]
