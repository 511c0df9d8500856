"""ImageNet-style training with DDP, validation and exact resume. It runs on the CPU too.

torchrun --nproc-per-node 8 imagenet.py '/data/train-{0000..0146}.tar' /data/val
"""

from __future__ import annotations

import argparse
import os
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

import echod.torch

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train")
    parser.add_argument("val")
    parser.add_argument("--model", default="resnet50", help='from torchvision, or "tiny"')
    parser.add_argument("--classes", type=int, default=1000)
    parser.add_argument("--size", type=int, default=224)
    parser.add_argument("--batch-size", type=int, default=128, help="for each rank")
    parser.add_argument("--epochs", type=int, default=90)
    parser.add_argument("--echo", default="1", help='a factor, or "auto"')
    parser.add_argument("--retune", nargs=2, type=float, metavar=("STEP", "FACTOR"))
    parser.add_argument("--checkpoint", type=Path, default=Path("checkpoint.pt"))
    parser.add_argument("--stop-at", type=int, help="save and stop at this step")
    return parser.parse_args()


def make_model(name: str, classes: int) -> nn.Module:
    if name == "tiny":
        features = [nn.Conv2d(3, 8, 3, 2), nn.ReLU(), nn.AdaptiveAvgPool2d(2), nn.Flatten()]
        return nn.Sequential(*features, nn.Linear(32, classes))
    from torchvision.models import get_model  # type: ignore[import-untyped]

    model: nn.Module = get_model(name, num_classes=classes)
    return model


def make_loaders(
    args: argparse.Namespace, device: torch.device
) -> tuple[echod.torch.Loader, echod.torch.Loader]:
    common = {"batch_size": args.batch_size, "device": device, "mean": MEAN, "std": STD}
    crop = [{"op": "random_resized_crop", "size": args.size}, {"op": "flip"}]
    centre = [
        {"op": "resize", "size": args.size * 8 // 7},
        {"op": "center_crop", "size": args.size},
    ]
    train = echod.torch.Loader(source=args.train, augment=crop, echo=args.echo, **common)
    # world_size divides the evaluation: each sample once, and equal steps on all ranks.
    val = echod.torch.Loader(
        source=args.val, augment=centre, mode="eval", world_size="auto", **common
    )
    return train, val


@torch.no_grad()
def evaluate(model: nn.Module, loader: echod.torch.Loader) -> tuple[int, int]:
    model.eval()
    right = seen = 0
    for images, labels in loader:
        hits = (model(images).argmax(1) == labels).sum()
        counts = torch.stack([hits, torch.full_like(hits, len(labels))])
        dist.all_reduce(counts)
        right, seen = right + int(counts[0]), seen + int(counts[1])
    model.train()
    return right, seen


def main() -> None:
    args = parse_arguments()
    device = torch.device("cpu")
    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    train, val = make_loaders(args, device)

    torch.manual_seed(0)
    model = make_model(args.model, args.classes).to(device)
    rate = 0.1 * args.batch_size * dist.get_world_size() / 256
    optimizer = torch.optim.SGD(model.parameters(), rate, momentum=0.9, weight_decay=1e-4)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, args.epochs * len(train))
    parts = {"model": model, "optimizer": optimizer, "schedule": schedule, "loader": train}
    if args.checkpoint.exists():
        saved = torch.load(args.checkpoint, device)
        for name, part in parts.items():
            part.load_state_dict(saved[name])  # type: ignore[attr-defined]
    parallel = nn.parallel.DistributedDataParallel(model)

    def save() -> None:
        if dist.get_rank() == 0:
            states = {name: part.state_dict() for name, part in parts.items()}  # type: ignore[attr-defined]
            torch.save(states, args.checkpoint.with_suffix(".new"))
            args.checkpoint.with_suffix(".new").replace(args.checkpoint)

    while train.step < args.epochs * len(train) and train.step != args.stop_at:
        for images, labels in train:
            optimizer.zero_grad()
            nn.functional.cross_entropy(parallel(images), labels).backward()  # type: ignore[no-untyped-call]
            optimizer.step()
            schedule.step()
            if args.retune and train.step == args.retune[0]:
                train.retune_all(args.retune[1])
            if train.step == args.stop_at:
                break
        else:
            right, seen = evaluate(model, val)
            if dist.get_rank() == 0:
                print(f"epoch {train.step // len(train)}: {right} of {seen} right", flush=True)
        save()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
