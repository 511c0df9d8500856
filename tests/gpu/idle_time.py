"""How long a trainer's device idles under each loader, on one folder of photos.

Idle time is what a step takes beyond a step on a batch that is already on the device.
"""

import argparse
import itertools
import os
import time

import torch
from torch import nn

import echod.torch

try:
    import torchvision
    from torchvision import transforms
except ImportError:
    torchvision = None

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def small_network():
    layers = []
    for before, after in itertools.pairwise([3, 32, 64, 128, 256, 512]):
        layers += [nn.Conv2d(before, after, 3, 2, 1), nn.BatchNorm2d(after), nn.ReLU()]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 10))


def trainer(model, device):
    model = model.to(device, memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(model.parameters(), 1e-3)

    def step(images, labels):
        images = images.to(device, non_blocking=True, memory_format=torch.channels_last)
        with torch.autocast(device, torch.bfloat16, enabled=device == "cuda"):
            loss = nn.functional.cross_entropy(model(images), labels.to(device, non_blocking=True))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss

    return step


def seconds_a_step(step, batches, seconds):
    """The first stretch fills queues and lets auto settle."""
    for _ in range(2):
        start, steps = time.perf_counter(), 0
        while not steps or time.perf_counter() - start < seconds:
            loss = step(*next(batches))
            steps += 1
        loss.item()
        took = time.perf_counter() - start
    return took / steps


def dataloader(folder, batch_size, device):
    crop = [transforms.RandomResizedCrop(224), transforms.RandomHorizontalFlip()]
    transform = transforms.Compose([*crop, transforms.ToTensor(), transforms.Normalize(MEAN, STD)])
    photos = torchvision.datasets.ImageFolder(folder, transform)
    loader = torch.utils.data.DataLoader(
        photos,
        batch_size,
        sampler=torch.utils.data.RandomSampler(photos, replacement=True, num_samples=10**7),
        num_workers=min(len(os.sched_getaffinity(0)), 16),
        pin_memory=device == "cuda",
    )
    return iter(loader)


def compare(name, model, arguments):
    folder, size, device = arguments.folder, arguments.batch_size, arguments.device
    step = trainer(model, device)
    images = torch.randn(size, 3, 224, 224).to(device, memory_format=torch.channels_last)
    resident = itertools.repeat((images, torch.zeros(size, dtype=torch.int64, device=device)))
    least = seconds_a_step(step, resident, arguments.seconds / 3)
    print(f"{name}, batch {size}: {size / least:.0f} images/s with no loader", flush=True)

    def report(loader_name, batches, note=str):
        took = seconds_a_step(step, batches, arguments.seconds)
        idle = max(1 - least / took, 0)
        print(f"  {loader_name}: {size / took:.0f} images/s, idle {idle:.0%}{note()}", flush=True)

    settings = {"augment": "imagenet", "mean": MEAN, "std": STD, "device": device}
    for echo in (1, "auto"):
        with echod.torch.Loader(source=folder, batch_size=size, echo=echo, **settings) as loader:
            report(f"echod, echo {echo}", loader, lambda: f", factor {loader.stats()['factor']}")
    if not torchvision:
        print("  DataLoader: not run, as torchvision is missing")
        return
    try:
        report("DataLoader", dataloader(folder, size, device))
    except RuntimeError as error:  # as with a small /dev/shm
        print(f"  DataLoader: failed: {error}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=os.path.abspath)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--batch-size", type=int, default=128)
    parser.add_argument("--seconds", type=float, default=6)
    arguments = parser.parse_args()
    compare("A small network", small_network(), arguments)
    if torchvision:
        compare("ResNet-50", torchvision.models.resnet50(num_classes=10), arguments)


if __name__ == "__main__":
    main()
