"""Writes the README's NumPy example, made short, and its data into the working directory."""

import io
import re
import sys
import tarfile
from pathlib import Path

from PIL import Image

Path("data").mkdir()
image = io.BytesIO()
Image.new("RGB", (60, 40), (200, 0, 0)).save(image, "JPEG")
for shard in range(147):
    with tarfile.open(f"data/train-{shard:04}.tar", "w") as tar:
        for name in ("a.jpg", "a.cls", "b.jpg", "b.cls"):
            data = image.getvalue() if name.endswith("jpg") else b"7"
            info = tarfile.TarInfo(name)
            info.size = len(data)
            tar.addfile(info, io.BytesIO(data))

examples = re.findall(r"```python\n(.*?)```", Path(sys.argv[1]).read_text(), re.S)
(code,) = (example for example in examples if "echod.Loader(" in example)
code = code.replace("/data/imagenet", "data")
Path("example.py").write_text(f"""
import echod
steps = []
def train_step(images, labels):
    steps.append((images.shape, int(images[0, 0, 0, 0]) // 10, int(labels.sum())))
with echod.Daemon():
    exec({code!r})
assert steps == [((256, 224, 224, 3), 20, 256 * 7)], steps
""")
