"""Compares evaluation output with torchvision, and crop decoding with a full decode, on photos."""

import subprocess
import sys
import tempfile

import numpy as np
from PIL import Image
from torchvision import transforms

from common import Targets, describe, find_photos, pack
from harness import BUILD, Daemon


def main():
    photos = find_photos(sys.argv[1])
    reference = transforms.Compose([transforms.Resize(256), transforms.CenterCrop(224)])
    worst, means = 0, []
    with tempfile.TemporaryDirectory() as folder, Daemon() as daemon:
        describe(daemon, photos)
        for batch in daemon.loader(source=pack(photos, folder), mode="eval", augment="imagenet"):
            for sample, got in zip(batch.ids, batch["image"]):
                wanted = np.asarray(reference(Image.open(photos[sample]).convert("RGB")))
                difference = np.abs(got.astype(int) - wanted)
                worst = max(worst, difference.max())
                means.append(difference.mean())

    targets = Targets()
    targets.report(
        len(means) == len(photos) and worst <= 2 and max(means) <= 0.25,
        f"{len(means)} photos are within {worst} of torchvision; the mean difference is "
        f"{np.mean(means):.4f}, and {max(means):.4f} for the worst photo (targets 2 and 0.25)",
    )
    crops = subprocess.run([BUILD / "tests/unit/test_jpeg", *photos], stdout=subprocess.PIPE)
    targets.report(crops.returncode == 0, crops.stdout.decode().strip())
    targets.exit()


if __name__ == "__main__":
    main()
