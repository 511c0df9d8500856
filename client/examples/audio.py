"""Trains on tar shards of sound files. It needs soundfile.

    python audio.py 'shards/*.tar' --classes 10    # each sample has a wav or flac, and a cls

The daemon reads, shuffles and resumes the shards. A spectrogram is computed once for each read,
and is cut and masked anew for each use.
"""

from __future__ import annotations

import argparse
import io
import random
from typing import Any

import soundfile  # type: ignore[import-untyped,unused-ignore]
import torch
from torch import nn

import echod.torch

BINS, FRAMES, MASKED_BINS = 129, 64, 12


def spectrogram(sample: dict[str, Any]) -> tuple[torch.Tensor, int]:
    """Gives [bins, frames], with 32 ms windows at any sampling rate."""
    wave, rate = soundfile.read(io.BytesIO(sample["sound"]), dtype="float32", always_2d=True)
    size = max(rate * 32 // 1000, 2 * (BINS - 1))
    mono, window = torch.from_numpy(wave).mean(1), torch.hann_window(size)
    spectrum = torch.stft(mono, size, window=window, pad_mode="constant", return_complex=True)
    return spectrum[:BINS].abs().log1p(), sample["label"]


def cut_and_mask(sample: tuple[torch.Tensor, int]) -> tuple[torch.Tensor, int]:
    bins, label = sample
    missing = max(FRAMES - bins.shape[1], 0)
    bins = nn.functional.pad(bins, (missing, missing))
    first, masked = random.randint(0, bins.shape[1] - FRAMES), random.randrange(BINS)
    bins[masked : masked + MASKED_BINS] = 0
    return bins[:, first : first + FRAMES], label


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source")
    parser.add_argument("--classes", type=int, required=True)
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--workers", type=int, default=2)
    given = parser.parse_args()

    loader = echod.torch.Loader(
        source=given.source,
        fields={"sound": {"from": "wav;flac", "as": "bytes"}, "label": {"as": "int"}},
        batch_size=16,
        per_read=spectrogram,
        per_use=cut_and_mask,
        num_workers=given.workers,
        echo="auto",
    )
    layers = nn.Conv1d(BINS, 64, 5), nn.ReLU(), nn.AdaptiveMaxPool1d(1), nn.Flatten()
    model = nn.Sequential(*layers, nn.Linear(64, given.classes))
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)
    for epoch in range(given.epochs):
        for batch, labels in loader:
            loss = nn.functional.cross_entropy(model(batch), labels)
            optimizer.zero_grad()
            torch.autograd.backward(loss)
            optimizer.step()
        stats = loader.stats()
        print(f"epoch {epoch}: loss {loss.item():.3f}, factor {stats['factor']}; {stats['advice']}")


if __name__ == "__main__":
    main()
