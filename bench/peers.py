"""echod against other loaders, on the same cores and photos.

All do a random resized crop to 224 and a flip, and give batches of 64 uint8 images to a Python
process. They take turns, so that a machine whose speed drifts treats them alike. Each peer first
tries several worker counts, and goes on with its best. The suites in WORKLOADS vary the files or
the augmentation, and measure first passes.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import venv
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from PIL import Image

from common import Targets, describe, find_photos, undisturbed
from contenders import BATCH_SIZE, CORES, SIZE, TIMM_CONFIG
from harness import BUILD, Daemon, encode, write_shards

HERE = Path(__file__).parent
PEERS_ENVIRONMENT = BUILD / "../peers"
SAMPLES = 3200 * max(CORES, 2)
PASS_STEPS = SAMPLES // BATCH_SIZE
WORKER_COUNTS = [CORES, CORES * 3 // 2]
COLUMNS = {
    "rate": ("images/s", "{:.0f}"),
    "per_cpu": ("per CPU-second", "{:.0f}"),
    "memory": ("MB", "{:.0f}"),
    "added": ("MB over imports", "{:.0f}"),
    "first": ("first batch, s", "{:.2f}"),
}


@dataclass
class Contender:
    loader: str
    options: dict = field(default_factory=dict)
    skip: int = 6  # steps before the clock starts
    most_steps: int = 10**9
    process: subprocess.Popen = None

    @property
    def apart(self):
        return self.loader in ("dali", "opencv", "tf_data")

    def measure(self, data, seconds, **options):
        if not self.process:
            python = PEERS_ENVIRONMENT / "bin/python" if self.apart else sys.executable
            self.process = subprocess.Popen(
                [python, "-W", "ignore", HERE / "contenders.py"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
            )
        if data.get("cold"):
            evict(data)
        request = {"loader": self.loader, "options": {**self.options, **options}, "data": data}
        request |= {"skip": self.skip, "seconds": seconds, "most_steps": self.most_steps}
        print(json.dumps(request), file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline() or sys.exit(f"{self.loader} failed"))

    def tune(self, data):
        if self.loader != "echod" and "workers" not in self.options:
            counts = [CORES, 0] if self.loader == "tf_data" else WORKER_COUNTS  # 0: AUTOTUNE
            rates = {n: self.measure(data, 2, workers=n)["rate"] for n in counts}
            self.options["workers"] = max(rates, key=rates.get)

    def stop(self):
        if self.process:
            self.process.communicate()
            self.process = None


FIRST_PASS = {"most_steps": PASS_STEPS - 16}
CROP = {"op": "random_resized_crop", "size": SIZE}
ERASE = {"op": "random_erasing", "p": 0.25}
RAND_AUGMENT = [CROP, "flip", {"op": "rand_augment", "interpolation": "bilinear"}, ERASE]
TIMM = [
    {**CROP, "interpolation": "random"},
    "flip",
    {"op": "timm_rand_augment", "config": TIMM_CONFIG},
    {**ERASE, "value": "normal"},
]
DRAFT = {"image": {"as": "image", "draft": True}, "label": {"as": "int"}}
CAMERA_SIZE, CAMERA_PHOTOS = (4000, 3000), 12
CONTENDERS = {
    "WebDataset, Pillow": Contender("webdataset"),
    "DataLoader, Pillow": Contender("dataloader"),
    "DataLoader, decode_jpeg": Contender("dataloader", {"decoder": "decode_jpeg"}),
    "DALI": Contender("dali"),
    "DALI, no antialiasing": Contender("dali", {"antialias": False}),
    "tf.data": Contender("tf_data"),
    "tf.data, no antialiasing": Contender("tf_data", {"antialias": False}),
    "OpenCV, no antialiasing": Contender("opencv", skip=1),
    "echod, first pass": Contender("echod", **FIRST_PASS),
    "echod, first pass, pread": Contender("echod", {"reader": "pread"}, **FIRST_PASS),
    "echod": Contender("echod", skip=3 * PASS_STEPS),
    "tf.data, factor 4": Contender("tf_data", {"echo": 4}),
    "tf.data, factor 4, no antialiasing": Contender("tf_data", {"echo": 4, "antialias": False}),
    "echod, factor 4": Contender("echod", {"echo": 4}, skip=5 * PASS_STEPS),
    "DataLoader, CIFAR": Contender("dataloader", {"decoder": "cifar"}),
    "echod, CIFAR": Contender("echod", {"augment": "cifar"}),
}
PEERS = list(CONTENDERS)[:8]
PLAIN = [name for name in CONTENDERS if "CIFAR" not in name and "pread" not in name]
CONTENDERS |= {
    "DataLoader, RandAugment": Contender("dataloader", {"decoder": "rand_augment"}, skip=2),
    "DataLoader, RandAugment, decode_jpeg": Contender(
        "dataloader", {"decoder": "rand_augment, decode_jpeg"}, skip=2
    ),
    "echod, RandAugment": Contender("echod", {"augment": RAND_AUGMENT}, **FIRST_PASS),
    "echod, RandAugment, factor 4": Contender(
        "echod", {"augment": RAND_AUGMENT, "echo": 4}, skip=PASS_STEPS
    ),
    "DataLoader, timm": Contender("dataloader", {"decoder": "timm"}, skip=2),
    "echod, timm": Contender("echod", {"augment": TIMM}, **FIRST_PASS),
    "echod, draft": Contender("echod", {"fields": DRAFT}, skip=1, **FIRST_PASS),
    "echod, no draft": Contender("echod", skip=1, **FIRST_PASS),
}
ANY_FILES = ["DataLoader, Pillow", "OpenCV, no antialiasing"]
FASTEST = ["DataLoader, decode_jpeg", "DALI, no antialiasing", "tf.data, no antialiasing"]
SUITES = {
    "photos": PLAIN,
    "4:2:0": [*FASTEST, "echod, first pass", "echod"],
    "cold": [*FASTEST, "echod, first pass", "echod, first pass, pread"],
    "cifar": ["DataLoader, CIFAR", "echod, CIFAR"],
}
# For each, echod's contender, the peers, and the least ratio to the fastest of those.
WORKLOADS = {
    "randaugment": (
        "echod, RandAugment",
        ["DataLoader, RandAugment", "DataLoader, RandAugment, decode_jpeg"],
        6,
    ),
    "timm": ("echod, timm", ["DataLoader, timm"], 5),
    "png": ("echod, first pass", ANY_FILES, 2.5),
    "progressive": ("echod, first pass", [*ANY_FILES, "tf.data, no antialiasing"], 2),
    "webp": ("echod, first pass", ANY_FILES, 1.1),
    "camera": ("echod, draft", ["OpenCV, no antialiasing", "tf.data, no antialiasing"], 2),
}
SUITES |= {suite: [*peers, ours] for suite, (ours, peers, _) in WORKLOADS.items()}
SUITES["randaugment"].append("echod, RandAugment, factor 4")
SUITES["camera"].append("echod, no draft")
CODINGS = {
    "png": {"kind": "PNG", "icc_profile": None},
    "progressive": {"quality": 90, "progressive": True},
    "webp": {"kind": "WEBP", "quality": 90},
}


def install_peers(loaders):
    if not (PEERS_ENVIRONMENT / "bin/pip").exists():
        venv.create(PEERS_ENVIRONMENT, with_pip=True)
    install = [PEERS_ENVIRONMENT / "bin/python", "-m", "pip", "install", "-q"]
    lines = [line.split() for line in (HERE / "peers-requirements.txt").read_text().splitlines()]
    subprocess.run([*install, *(line[0] for line in lines if line[-1] in loaders)], check=True)


def lay_out(folder, files, count):
    """Repeats the files, as a class folder and as shards. No loader can tell copies apart."""
    (folder / "loose/0").mkdir(parents=True)
    samples = [(f"{i:06}", {"jpg": files[i % len(files)], "cls": b"0"}) for i in range(count)]
    for key, members in samples:
        (folder / f"loose/0/{key}.jpg").write_bytes(members["jpg"])
    shards = write_shards(folder, samples, count=8)
    os.sync()
    return {"folder": str(folder / "loose"), "shards": shards}


def link_out(folder, files):
    """As lay_out, but only the folder, and with links, since these files may be large."""
    (folder / "loose/0").mkdir(parents=True)
    paths = [folder / f"loose/0/{i:06}.jpg" for i in range(max(SAMPLES, len(files)))]
    for i, path in enumerate(paths):
        if i < len(files):
            path.write_bytes(files[i])
        else:
            os.link(paths[i % len(files)], path)
    return {"folder": str(folder / "loose")}


def mosaic(photos, first):
    """A camera's size, with a photo's detail in every part."""
    image = Image.new("RGB", CAMERA_SIZE)
    for i in range(64):
        tile = Image.open(photos[(first + i) % len(photos)]).convert("RGB").resize((500, 375))
        image.paste(tile, (i % 8 * 500, i // 8 * 375))
    return encode(image, quality=90)


def workload_data(suite, folder, photos):
    def recode(path):
        return encode(Image.open(path).convert("RGB"), **CODINGS[suite])

    with ThreadPoolExecutor() as pool:
        if suite == "camera":
            files = list(pool.map(lambda i: mosaic(photos, 64 * i), range(CAMERA_PHOTOS)))
            return {**link_out(folder, files), "size": CAMERA_SIZE}
        return link_out(
            folder,
            list(pool.map(recode if suite in CODINGS else Path.read_bytes, photos[:SAMPLES])),
        )


def evict(data):
    for path in Path(data["folder"]).parent.rglob("*.*"):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def data_for(suite, folder, arguments):
    photos = find_photos(arguments.cifar if suite == "cifar" else arguments.data)
    if suite in WORKLOADS:
        return workload_data(suite, folder, photos)
    if suite == "4:2:0":
        files = [encode(Image.open(path), quality=90, subsampling=2) for path in photos[:SAMPLES]]
    else:
        files = [path.read_bytes() for path in (photos if suite == "cifar" else photos[:SAMPLES])]
    return {**lay_out(folder, files, max(SAMPLES, len(files))), "cold": suite == "cold"}


def run_suite(suite, arguments):
    results = {name: [] for name in SUITES[suite] if not arguments.only or name in arguments.only}
    # Beside the build, as /tmp may be in memory, where no cache is ever cold.
    with tempfile.TemporaryDirectory(dir=BUILD) as folder:
        data = data_for(suite, Path(folder), arguments)
        for name in results:
            CONTENDERS[name].tune(data)
        for _ in range(arguments.rounds):
            for name, rounds in results.items():
                rounds.append(undisturbed(CONTENDERS[name].measure, data, arguments.seconds))
    for name in results:
        CONTENDERS[name].stop()
    return results


def median(rounds, figure):
    return statistics.median(each[figure] for each in rounds)


def print_table(suite, results):
    print(f"\n{suite:36}" + "".join(f"{title:>22}" for title, _ in COLUMNS.values()))
    for name, rounds in results.items():
        cells = []
        for figure, (_, form) in COLUMNS.items():
            values = [each[figure] for each in rounds]
            spread = (statistics.median(values), min(values), max(values))
            cells.append(f"{form} ({form}-{form})".format(*spread))
        print(f"{name:36}" + "".join(f"{cell:>22}" for cell in cells), flush=True)


def judge(targets, results, ours, peers, target, figures=("rate", "per_cpu")):
    peers = [name for name in peers if name in results]
    for figure in figures if ours in results and peers else ():
        lower_wins = figure == "memory"
        own = "added" if lower_wins else figure  # the daemon and its ring, without the trainer
        best = (min if lower_wins else max)(peers, key=lambda name: median(results[name], figure))
        ratio = statistics.median(a[own] / b[figure] for a, b in zip(results[ours], results[best]))
        text = f"{ours}: {ratio:.2f} times the {COLUMNS[figure][0]} of {best} (target {target})"
        targets.report(ratio <= target if lower_wins else ratio >= target, text)


def draw_chart(results, path):
    from matplotlib import pyplot

    names = sorted(results, key=lambda name: ("factor" in name, median(results[name], "rate")))
    figure, axes = pyplot.subplots(figsize=(7.5, 4.2), layout="constrained")
    for place, name in enumerate(names):
        rates, middle = [each["rate"] for each in results[name]], median(results[name], "rate")
        colour = "#0b6e99" if name.startswith("echod") else "#b4bcc4"
        spread = [[middle - min(rates)], [max(rates) - middle]]
        axes.barh(place, middle, color=colour, xerr=spread, ecolor="#444")
        axes.annotate(f"  {middle:,.0f}", (max(rates), place), va="center")
    axes.set_yticks(range(len(names)), names)
    axes.set_xlabel(f"images a second on {CORES} cores (median and range)")
    axes.margins(x=0.12, y=0.02)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="a folder of JPEG photos")
    parser.add_argument("--cifar", help="a folder of CIFAR-10 JPEGs, for that suite")
    parser.add_argument("--suites", nargs="+", choices=SUITES)
    parser.add_argument("--only", nargs="+", choices=CONTENDERS, metavar="LOADER")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=2.5)
    parser.add_argument("--chart", default="peers.png")
    arguments = parser.parse_args()
    with Daemon() as daemon:
        describe(daemon, find_photos(arguments.data))
    chosen = [CONTENDERS[name] for name in arguments.only or CONTENDERS]
    if apart := {each.loader for each in chosen if each.apart}:
        install_peers(apart)
    targets = Targets()
    for suite in arguments.suites or [
        name for name in SUITES if name != "cifar" or arguments.cifar
    ]:
        results = run_suite(suite, arguments)
        print_table(suite, results)
        judge(targets, results, "echod, CIFAR", ["DataLoader, CIFAR"], 8, ["rate"])
        if suite in WORKLOADS:
            judge(targets, results, *WORKLOADS[suite], ["rate"])
        if suite == "photos":
            judge(targets, results, "echod", PEERS, 2.0)
            judge(targets, results, "echod, first pass", PEERS, 1.6)
            echoing = ["tf.data, factor 4", "tf.data, factor 4, no antialiasing"]
            judge(targets, results, "echod, factor 4", echoing, 2.8, ["rate"])
            judge(targets, results, "echod", PEERS, 0.5, ["memory"])
            if {"echod", "echod, factor 4"} <= set(results):
                gain = median(results["echod, factor 4"], "rate") / median(results["echod"], "rate")
                print(f"       echod, factor 4: {gain:.2f} times factor 1")
            draw_chart(results, arguments.chart)
    targets.exit()


if __name__ == "__main__":
    main()
