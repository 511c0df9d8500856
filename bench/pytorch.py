"""echod in a PyTorch script: resuming, handing over a batch, and a pretrained model's answers."""

import argparse
import statistics
import tempfile
import time

import torch
from PIL import Image
from torchvision import transforms

import echod
from common import Targets, describe, find_photos, pack, undisturbed
from contenders import CORES, dataloader
from harness import Daemon, write_shards

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
MODEL = "hf-hub:timm/resnet18.a1_in1k"
RESUME_STEP, STEP_SECONDS, HANDOVERS = 1_000_000, 0.3, 40


def resume_seconds(daemon, source, echo):
    with daemon.loader(source=source, batch_size=256, augment="imagenet", echo=echo) as loader:
        state = {**loader.state_dict(), "step": RESUME_STEP}
        start = time.perf_counter()
        loader.load_state_dict(state)
        assert next(loader).step == RESUME_STEP
        return time.perf_counter() - start


def resume(daemon, photos, folder, targets):
    """The photos are repeated, so that a pass has room for the default buffer."""
    small = sorted(photos, key=lambda path: path.stat().st_size)[:64]
    members = [{"jpg": path.read_bytes(), "cls": b"0"} for path in small]
    source = write_shards(folder, [(f"{i:06}", members[i % 64]) for i in range(10_000)])
    for echo in (1, 2.5, 8, {"factor": 2.5, "schedule": "shuffle"}):
        seconds = undisturbed(resume_seconds, daemon, source, echo)
        text = (
            f"echo {echo}: a batch {seconds:.2f} s after a state at step {RESUME_STEP} (target 5)"
        )
        targets.report(seconds < 5, text)


def handover_cost(batches):
    """The trainer's time in next() and in dropping the last batch, when a batch is ready."""
    costs, batch = [], None
    for _ in range(HANDOVERS):
        time.sleep(STEP_SECONDS)
        start = time.perf_counter()
        batch = next(batches)
        costs.append(time.perf_counter() - start)
    del batch
    return statistics.median(costs) * 1e6


def handover(daemon, photos, folder, targets):
    settings = {"source": pack(photos, folder), "augment": "imagenet", "runtime_dir": daemon.folder}
    batches = dataloader({"files": list(map(str, photos))}, CORES)
    next(batches)
    peer = undisturbed(handover_cost, batches)
    print(f"       DataLoader: {peer:.0f} µs a batch")
    loaders = {
        "echod.Loader": lambda: echod.Loader(**settings),
        "echod.torch.Loader": lambda: echod.torch.Loader(**settings, dtype=torch.uint8),
    }
    for name, make in loaders.items():
        with make() as loader:
            cost = undisturbed(handover_cost, loader)
        text = f"{name}: {cost:.0f} µs a batch, {cost / peer:.3f} of that (target 50 µs, or 0.1)"
        targets.report(cost < 50 or cost < peer / 10, text)


@torch.no_grad()
def model(daemon, photos, folder, targets):
    import timm

    network = timm.create_model(MODEL, pretrained=True).eval()
    steps = [transforms.Resize(256), transforms.CenterCrop(224), transforms.ToTensor()]
    prepare = transforms.Compose([*steps, transforms.Normalize(MEAN, STD)])
    wanted = [int(network(prepare(Image.open(p).convert("RGB"))[None]).argmax()) for p in photos]
    settings = {"source": pack(photos, folder), "augment": "imagenet", "mode": "eval"}
    settings.update(runtime_dir=daemon.folder, mean=MEAN, std=STD, batch_size=16, world_size=3)
    got = []
    for rank in range(3):
        with echod.torch.Loader(**settings, rank=rank) as loader:
            for images, _ in loader:
                got += zip(loader.latest.ids.tolist(), network(images).argmax(1).tolist())
    once = sorted(sample for sample, _ in got) == list(range(len(photos)))
    same = sum(wanted[sample] == answer for sample, answer in got)
    targets.report(once, f"3 ranks evaluate {len(got)} samples, each of {len(photos)} once")
    text = f"the same top-1 class as through torchvision for {same} of {len(photos)} (target 99%)"
    targets.report(same >= 0.99 * len(photos), text)


def main():
    parts = {part.__name__: part for part in (resume, handover, model)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    args = parser.parse_args()
    photos, targets = find_photos(args.data), Targets()
    for name in args.only:
        with tempfile.TemporaryDirectory() as folder, Daemon() as daemon:
            if name == args.only[0]:
                describe(daemon, photos)
            parts[name](daemon, photos, folder, targets)
    targets.exit()


if __name__ == "__main__":
    main()
