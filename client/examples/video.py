"""Trains on video clips whose decoding is too slow for the trainer. It needs PyAV.

    python video.py FOLDER    # with a subfolder of videos for each class

A clip is decoded once for each read, and cropped anew for each use.
"""

from __future__ import annotations

import argparse
import itertools
import random
from pathlib import Path

import av
import numpy as np
import torch
from torch import nn

from echod.torch import DataLoader

FRAMES, STRIDE, SHORT_SIDE, CROP = 12, 2, 128, 112
USED_FRAMES = 8


class Clips(torch.utils.data.Dataset[tuple[torch.Tensor, int]]):
    def __init__(self, folder: Path, clips_per_video: int) -> None:
        self.paths = sorted(p for p in folder.rglob("*") if p.suffix in (".mp4", ".mkv", ".webm"))
        self.classes = sorted({path.parent.name for path in self.paths})
        self.clips_per_video = clips_per_video

    def __len__(self) -> int:
        return len(self.paths) * self.clips_per_video

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        """Gives uint8 [frames, height, width, 3], with room for a crop in space and in time."""
        path = self.paths[index % len(self.paths)]
        with av.open(str(path)) as video:
            stream = video.streams.video[0]
            scale = SHORT_SIDE / min(stream.width, stream.height)
            width, height = round(stream.width * scale), round(stream.height * scale)
            video.seek(random.randrange(video.duration or 1))  # to the key frame before
            frames = [
                frame.to_ndarray(width=width, height=height, format="rgb24")
                for frame in itertools.islice(video.decode(stream), 0, FRAMES * STRIDE, STRIDE)
            ]
        frames += frames[-1:] * (FRAMES - len(frames))
        return torch.from_numpy(np.stack(frames)), self.classes.index(path.parent.name)


def crop(sample: tuple[torch.Tensor, int]) -> tuple[torch.Tensor, int]:
    clip, label = sample
    first = random.randint(0, FRAMES - USED_FRAMES)
    top, left = (random.randint(0, side - CROP) for side in clip.shape[1:3])
    clip = clip[first : first + USED_FRAMES, top : top + CROP, left : left + CROP]
    return clip.flip(2) if random.random() < 0.5 else clip, label


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--clips-per-video", type=int, default=64)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--workers", type=int, default=2)
    given = parser.parse_args()

    clips = Clips(given.folder, given.clips_per_video)
    loader = DataLoader(
        clips, batch_size=4, shuffle=True, num_workers=given.workers, echo="auto", per_use=crop
    )
    print(loader.explain())
    layers = nn.Conv3d(3, 16, (2, 8, 8), (2, 8, 8)), nn.ReLU(), nn.AdaptiveAvgPool3d(1)
    model = nn.Sequential(*layers, nn.Flatten(), nn.Linear(16, len(clips.classes)))
    optimizer = torch.optim.Adam(model.parameters())
    for epoch in range(given.epochs):
        for batch, labels in loader:
            loss = nn.functional.cross_entropy(model(batch.permute(0, 4, 1, 2, 3) / 255), labels)
            optimizer.zero_grad()
            torch.autograd.backward(loss)
            optimizer.step()
        stats = loader.stats()
        print(f"epoch {epoch}: loss {loss.item():.3f}, factor {stats['factor']}; {stats['advice']}")


if __name__ == "__main__":
    main()
