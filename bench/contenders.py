"""The loaders that peers.py compares. Each runs in a process of its own, which imports only what
that loader needs, and measures one fresh loader for each line of JSON that it reads.

A loader is a generator of uint8 batches that yields None first, once its imports are done.
"""

import itertools
import json
import math
import os
import random
import sys
import time
from pathlib import Path

BATCH_SIZE, SIZE = 64, 224
TIMM_CONFIG = "rand-m9-mstd0.5-inc1"
ECHO_BUFFER = 32 * BATCH_SIZE
CORES = len(os.sched_getaffinity(0))


def files_of(data):
    return data.get("files") or sorted(map(str, Path(data["folder"]).rglob("*.jpg")))


def torch_transform(decoder):
    """From a file's path or bytes to a tensor."""
    import io

    import torch
    from PIL import Image
    from torchvision import transforms
    from torchvision.io import ImageReadMode, decode_jpeg, read_file
    from torchvision.transforms import v2

    torch.set_num_threads(1)
    if decoder == "decode_jpeg":
        steps = v2.Compose([v2.RandomResizedCrop(SIZE, antialias=True), v2.RandomHorizontalFlip()])
        return lambda path: steps(decode_jpeg(read_file(path), ImageReadMode.RGB))
    if decoder == "timm":
        from timm.data import create_transform

        # With its prefetcher, timm gives uint8 and erases on the GPU, so this does less than echod.
        steps = create_transform(
            SIZE, True, interpolation="random", auto_augment=TIMM_CONFIG, use_prefetcher=True
        )
        return lambda path: steps(Image.open(path).convert("RGB"))
    if decoder.startswith("rand_augment"):
        steps = v2.Compose(
            [
                v2.RandomResizedCrop(SIZE),
                v2.RandomHorizontalFlip(),
                v2.RandAugment(interpolation=v2.InterpolationMode.BILINEAR),
                v2.PILToTensor(),
                v2.RandomErasing(0.25),
            ]
        )
        if decoder.endswith("decode_jpeg"):
            return lambda path: steps(decode_jpeg(read_file(path), ImageReadMode.RGB))
        return lambda path: steps(Image.open(path).convert("RGB"))
    crop = (
        transforms.RandomCrop(32, 4) if decoder == "cifar" else transforms.RandomResizedCrop(SIZE)
    )
    steps = transforms.Compose([crop, transforms.RandomHorizontalFlip(), transforms.PILToTensor()])
    return lambda file: steps(
        Image.open(io.BytesIO(file) if isinstance(file, bytes) else file).convert("RGB")
    )


def dataloader(data, workers, decoder="pillow"):
    import torch

    transform = torch_transform(decoder)
    yield
    paths = files_of(data)

    class Photos(torch.utils.data.Dataset):
        def __getitem__(self, index):
            return transform(paths[index]), 0

    # One endless epoch, so that it never waits for its workers to start over.
    order = torch.utils.data.RandomSampler(paths, num_samples=10**9)
    yield from torch.utils.data.DataLoader(Photos(), BATCH_SIZE, sampler=order, num_workers=workers)


def webdataset(data, workers):
    import webdataset as wds

    transform = torch_transform("pillow")
    yield
    samples = wds.WebDataset(data["shards"], resampled=True, shardshuffle=False).shuffle(100)
    batches = samples.to_tuple("jpg", "cls").map_tuple(transform, int).batched(BATCH_SIZE)
    yield from wds.WebLoader(batches, batch_size=None, num_workers=workers)


def dali(data, workers, antialias=True):
    from nvidia.dali import fn, pipeline_def

    yield

    @pipeline_def(batch_size=BATCH_SIZE, num_threads=workers, device_id=None)
    def pipeline():
        jpegs, labels = fn.readers.file(file_root=data["folder"], shuffle_after_epoch=True)
        crops = fn.decoders.image_random_crop(jpegs, device="cpu", random_area=[0.08, 1.0])
        # A negative size flips, which saves a pass.
        width = SIZE * (1.0 - 2.0 * fn.random.coin_flip())
        return fn.resize(crops, resize_x=width, resize_y=SIZE, antialias=antialias), labels

    running = pipeline()
    running.build()
    while True:
        yield running.run()[0]


def tf_data(data, workers, antialias=True, echo=1):
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    import tensorflow as tf

    yield
    threads = workers or tf.data.AUTOTUNE

    def draw_crop(shape):
        begin, size, _ = tf.image.sample_distorted_bounding_box(
            shape,
            tf.zeros([0, 0, 4]),
            min_object_covered=0.0,
            aspect_ratio_range=(3 / 4, 4 / 3),
            area_range=(0.08, 1.0),
            max_attempts=10,
            use_image_if_no_bounding_boxes=True,
        )
        return begin, size

    def finish(crop):
        resized = tf.image.resize(crop, [SIZE, SIZE], antialias=antialias)
        return tf.image.random_flip_left_right(tf.cast(resized, tf.uint8)), 0

    def fused(path):
        jpeg = tf.io.read_file(path)
        begin, size = draw_crop(tf.image.extract_jpeg_shape(jpeg))
        return finish(tf.io.decode_and_crop_jpeg(jpeg, tf.concat([begin[:2], size[:2]], 0), 3))

    def crop_decoded(image):
        return finish(
            tf.ensure_shape(tf.slice(image, *draw_crop(tf.shape(image))), [None, None, 3])
        )

    paths = files_of(data)
    samples = tf.data.Dataset.from_tensor_slices(paths).shuffle(len(paths)).repeat()
    if echo > 1:
        images = samples.map(
            lambda path: tf.io.decode_jpeg(tf.io.read_file(path), 3), threads, deterministic=False
        )
        echoes = images.flat_map(lambda image: tf.data.Dataset.from_tensors(image).repeat(echo))
        samples = echoes.shuffle(ECHO_BUFFER).map(crop_decoded, threads, deterministic=False)
    else:
        samples = samples.map(fused, threads, deterministic=False)
    yield from samples.batch(BATCH_SIZE).prefetch(2)


def draw_crop(width, height):
    for _ in range(10):
        area = width * height * random.uniform(0.08, 1)
        ratio = math.exp(random.uniform(math.log(3 / 4), math.log(4 / 3)))
        wide, tall = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
        if wide <= width and tall <= height:
            return random.randint(0, width - wide), random.randint(0, height - tall), wide, tall
    return 0, 0, width, height


def opencv(data, workers):
    """Without antialiasing. Where the size is known, it takes drafts by echod's rule."""
    from concurrent.futures import ThreadPoolExecutor

    import cv2
    import numpy as np

    cv2.setNumThreads(1)
    yield
    paths = files_of(data)
    drafts = [0, cv2.IMREAD_REDUCED_GRAYSCALE_2, cv2.IMREAD_REDUCED_GRAYSCALE_4]

    def load(out):
        crop = draw_crop(*data["size"]) if "size" in data else None
        halvings = sum(min(crop[2:]) >= SIZE << i for i in (2, 3)) if crop else 0
        flags = cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION | drafts[halvings]
        image = cv2.imdecode(np.fromfile(random.choice(paths), np.uint8), flags)
        x, y, wide, tall = (side >> halvings for side in crop or draw_crop(*image.shape[1::-1]))
        cv2.resize(image[y : y + tall, x : x + wide], (SIZE, SIZE), out)
        if random.random() < 0.5:
            cv2.flip(out, 1, out)

    def start(pool):
        batch = np.empty((BATCH_SIZE, SIZE, SIZE, 3), np.uint8)
        return batch, pool.map(load, batch)

    with ThreadPoolExecutor(workers) as pool:
        following = start(pool)
        while True:
            (batch, done), following = following, start(pool)
            list(done)
            yield batch


def echod(data, echo=1, augment="imagenet", reader="io_uring", fields=None):
    from harness import Daemon

    yield
    with Daemon(env={"ECHOD_IO": "pread"} if reader == "pread" else {}) as daemon:
        settings = {
            "source": data.get("shards", data["folder"]),
            "augment": augment,
            "batch_size": BATCH_SIZE,
        }
        with daemon.loader(**settings, fields=fields, echo=echo) as loader:
            while True:
                yield next(loader)["image"]


def family(pid):
    """A process and all that descend from it."""
    children = []
    for task in Path(f"/proc/{pid}/task").iterdir():
        children += map(int, read_if_there(task / "children").split())
    return [pid, *(each for child in children for each in family(child))]


def read_if_there(path):
    try:
        return Path(path).read_text()
    except (FileNotFoundError, ProcessLookupError):
        return ""  # a thread that has just ended


def cpu_seconds():
    ticks = 0
    for pid in family(os.getpid()):
        ticks += sum(map(int, read_if_there(f"/proc/{pid}/stat").rpartition(")")[2].split()[11:13]))
    return ticks / os.sysconf("SC_CLK_TCK")


def megabytes(pids, kinds=("Pss_Anon:", "Pss_Shmem:")):
    """Code and cached files are left out, and shared pages count once."""
    lines = [
        line for pid in pids for line in read_if_there(f"/proc/{pid}/smaps_rollup").split("\n")
    ]
    return sum(int(line.split()[1]) for line in lines if line.startswith(kinds)) * 1024 / 1e6


def measure(loader, options, data, skip, seconds, most_steps):
    batches = globals()[loader](data, **options)
    next(batches)
    start = time.perf_counter()
    next(batches)
    first_batch = time.perf_counter() - start
    # Workers deliver in groups, so the clock starts and stops on a whole group.
    group = 1 if loader == "opencv" else options.get("workers") or 1
    for _ in range(-(-skip // group) * group - 1):
        next(batches)
    start, cpu_before = time.perf_counter(), cpu_seconds()
    for steps in itertools.count(1):
        next(batches)
        spent = time.perf_counter() - start
        if steps % group == 0 and (spent >= seconds or steps >= most_steps):
            break
    cpu, memory = cpu_seconds() - cpu_before, megabytes(family(os.getpid()))
    batches.close()
    images = steps * BATCH_SIZE
    return {"rate": images / spent, "per_cpu": images / cpu, "memory": memory, "first": first_batch}


def main():
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # whatever a library prints stays out of them
    imports = None
    for line in sys.stdin:
        request = json.loads(line)
        if imports is None:
            next(globals()[request["loader"]](request["data"], **request["options"]))
            imports = megabytes([os.getpid()])
        result = measure(**request)
        print(json.dumps({**result, "added": result["memory"] - imports}), file=replies, flush=True)


if __name__ == "__main__":
    main()
