"""Loaders for PyTorch, in place of a DataLoader."""

from ._loader import Dataset, Loader, Sampler

__all__ = ["Dataset", "Loader", "Sampler"]
