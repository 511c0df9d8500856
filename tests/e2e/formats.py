"""Writers of other tools' formats, from their specifications."""

import io
import json
import struct
from pathlib import Path

import numpy as np

from harness import encode, picture

_CRC_TABLE = list(range(256))
for _ in range(8):
    _CRC_TABLE = [crc >> 1 ^ (0x82F63B78 * (crc & 1)) for crc in _CRC_TABLE]


def crc32c(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc = crc >> 8 ^ _CRC_TABLE[(crc ^ byte) & 255]
    return crc ^ 0xFFFFFFFF


def _checksum(data):
    crc = crc32c(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def _varint(number):
    number &= 2**64 - 1
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _part(number, data):
    return _varint(number << 3 | 2) + _varint(len(data)) + data


def _feature(value, packed):
    if isinstance(value, bytes):
        return _part(1, _part(1, value))
    if value and isinstance(value[0], bytes):
        return _part(1, b"".join(_part(1, string) for string in value))
    real = any(isinstance(number, float) for number in value)
    numbers = [struct.pack("<f", n) if real else _varint(n) for n in value]
    tag = b"\x0d" if real else b"\x08"
    data = _part(1, b"".join(numbers)) if packed else b"".join(tag + n for n in numbers)
    return _part(2 if real else 3, data) if value else b""


def example(features, packed=True):
    entries = (
        _part(1, key.encode()) + _part(2, _feature(value, packed))
        for key, value in features.items()
    )
    return _part(1, b"".join(_part(1, entry) for entry in entries))


def tfrecord_header(length):
    return struct.pack("<Q", length) + _checksum(struct.pack("<Q", length))


def tfrecords(records):
    return b"".join(tfrecord_header(len(r)) + r + _checksum(r) for r in records)


def npy(array):
    out = io.BytesIO()
    np.save(out, array)
    return out.getvalue()


def write_coco(folder, count=24):
    """Each box is a patch whose red level tells its label. Returns the file, and each image's
    boxes as xyxy with their labels."""
    random = np.random.default_rng(0)
    images, annotations, truth = [], [], []
    Path(folder, "annotations").mkdir()
    Path(folder, "train2017").mkdir()
    for i in range(count):
        width, height = map(int, random.integers(90, 160, 2))
        image = picture(i, (width, height)).point(lambda level: level // 8)
        truth.append([])
        for k in range(i % 4):
            x, y = k * width // 3 + 2, int(random.integers(0, height - 40))
            w, h, label = width // 3 - 4, int(random.integers(24, 40)), 2 + 2 * k
            image.paste((40 * label, 0, 0), (x, y, x + w, y + h))
            truth[-1].append(([x, y, x + w, y + h], label))
            annotations.append(
                {
                    "segmentation": [[1.5, 2, 3]],
                    "image_id": 900 - i,
                    "bbox": [x, y, w, h],
                    "category_id": label,
                    "iscrowd": 0,
                }
            )
        annotations.append(
            {
                "segmentation": {"counts": 'a\\"]}'},
                "image_id": 900 - i,
                "bbox": [0, 0, 50, 50],
                "category_id": 2,
                "iscrowd": 1,
            }
        )
        images.append({"id": 900 - i, "file_name": f"é{i}.png", "width": width, "height": height})
        Path(folder, "train2017", f"é{i}.png").write_bytes(encode(image, "PNG"))
    categories = [{"id": i, "name": f"kind {i}"} for i in (6, 2, 4)]
    path = Path(folder, "annotations/instances_train2017.json")
    path.write_text(
        json.dumps({"annotations": annotations, "images": images, "categories": categories})
    )
    return path, truth
