"""Times single ops on images under torch.compile(backend="canter"), beside eager PyTorch.

Both take short turns in one process, and the turn with the median ratio is reported. Every result is compared with
eager's.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
from pytorch import print_beside_eager
from torch.nn import functional

Case = tuple[Callable[..., torch.Tensor], list[torch.Tensor]]


def image(channels: int, side: int, *, channels_last: bool = False) -> torch.Tensor:
    x = torch.randn(1, channels, side, side)
    return x.contiguous(memory_format=torch.channels_last) if channels_last else x


def convolution(x: torch.Tensor, side: int, group: int) -> Case:
    channels = x.shape[1]
    weights = torch.randn(channels, group, side, side) / side
    return functools.partial(functional.conv2d, padding=side // 2, groups=channels // group), [x, weights]


def warp(x: torch.Tensor, side: int) -> Case:
    """A rotation, which reads past the corners."""
    grid = functional.affine_grid(torch.tensor([[[0.9, 0.3, 0], [-0.3, 0.9, 0]]]), [1, 1, side, side], False)
    return functools.partial(functional.grid_sample, align_corners=False), [x, grid]


def resize(x: torch.Tensor, side: int) -> Case:
    return functools.partial(functional.interpolate, size=side, mode="bilinear"), [x]


CASES: dict[str, Callable[[], Case]] = {
    "depthwise_7x7": lambda: convolution(image(96, 56), 7, 1),
    "depthwise_7x7_channels_last": lambda: convolution(image(96, 56, channels_last=True), 7, 1),
    "grouped_3x3_channels_last": lambda: convolution(image(256, 28, channels_last=True), 3, 8),
    "grid_sample_rgb": lambda: warp(image(3, 512), 512),
    "grid_sample_features": lambda: warp(image(64, 128), 128),
    "grid_sample_few_points": lambda: warp(image(64, 256), 32),
    "enlarge_features": lambda: resize(image(64, 64), 128),
    "enlarge_features_channels_last": lambda: resize(image(64, 64, channels_last=True), 128),
    "shrink_rgb": lambda: resize(image(3, 1024), 384),
}


def prepare(name: str) -> dict[str, Callable[[], Any]]:
    function, operands = CASES[name]()
    compiled = torch.compile(lambda *operands: function(*operands), backend="canter", fullgraph=True)
    torch.testing.assert_close(compiled(*operands), function(*operands), rtol=0, atol=1e-3)
    return {"eager": lambda: function(*operands), "canter": lambda: compiled(*operands)}


if __name__ == "__main__":
    print_beside_eager(__doc__, list(CASES), prepare)
