"""Geometric operations for an image of 83 by 60, as echod and as torchvision take them."""

from torchvision.transforms.v2 import functional as F


def cases():
    """Each is an operation that leaves nothing to chance, and torchvision's call for it."""
    yield {"op": "vertical_flip", "p": 1}, F.vertical_flip, {}
    for mode in ("constant", "edge", "reflect", "symmetric"):
        options = {"padding": [3, 1, 0, 7], "padding_mode": mode}
        yield {"op": "pad", **options}, F.pad, options
    yield {"op": "pad", "padding": [2, 5], "fill": 9}, F.pad, {"padding": [2, 5], "fill": 9}
    for name in ("nearest", "bilinear", "bicubic"):
        common = {"interpolation": name, "fill": 9}
        for angle, options in [
            (17.5, {}),
            (-90, {}),
            (180, {}),
            (33, {"center": [36, 31]}),
            (-112, {"expand": True}),
            (90, {"expand": True}),
        ]:
            op = {"op": "rotation", "degrees": [angle, angle], **options, **common}
            yield op, F.rotate, {"angle": angle, **options, **common}
        for angle, scale, (x, y), options in [
            (21, 1.3, (10, -7), {}),
            (0, 0.7, (0, 0), {}),
            (0, 1, (25, 0), {"center": [30, 22]}),
        ]:
            op = {"op": "affine", "degrees": [angle, angle], "scale": [scale, scale]}
            given = {"angle": angle, "translate": [0, 0], "scale": scale, "shear": [x, y]}
            yield (
                {**op, "shear": [x, x, y, y], **options, **common},
                F.affine,
                {**given, **options, **common},
            )
    for name in ("nearest", "lanczos"):
        for size in ([31, 47], [150, 97]):
            options = {"size": size, "interpolation": name}
            yield {"op": "resize", **options}, F.resize, options
