"""The workloads that PyTorch can run as they are, written the way its users write them."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

Params = dict[str, Any]


def dense(p: Params, x: Tensor) -> Tensor:
    return torch.addmm(p["b"], x, p["w"])


def layer_norm(p: Params, x: Tensor) -> Tensor:
    return F.layer_norm(x, x.shape[-1:], p["g"], p["b"])


def block(p: Params, x: Tensor, heads: int, causal: bool) -> Tensor:
    q, k, v = dense(p["qkv"], layer_norm(p["norm1"], x)).view(1, len(x), 3, heads, -1).permute(2, 0, 3, 1, 4)
    x = x + dense(p["out"], F.scaled_dot_product_attention(q, k, v, is_causal=causal).transpose(1, 2).reshape(x.shape))
    return x + dense(p["down"], F.gelu(dense(p["up"], layer_norm(p["norm2"], x)), approximate="tanh"))


# Each takes the workload's arguments and returns a function of the last one; the others are weights.


def gpt2_prefill(p: Params) -> Callable[[Tensor], Any]:
    def logits(ids: Tensor) -> Tensor:
        x = p["tokens"][ids] + p["positions"][: len(ids)]
        for weights in p["blocks"]:
            x = block(weights, x, 12, causal=True)
        return F.linear(layer_norm(p["norm"], x)[-1], p["tokens"])

    return logits


def resnet18(stem: Params, blocks: list[Params], head: Params) -> Callable[[Tensor], Any]:
    for unit in (stem, *(unit for units in blocks for unit in units.values())):
        # Normalisation is folded into the weights, as for deployment.
        unit["w"] = (unit["w"] * unit["g"]).permute(3, 2, 0, 1).contiguous(memory_format=torch.channels_last)

    def conv(p: Params, x: Tensor, stride: int = 1) -> Tensor:
        reach = p["w"].shape[-1] // 2
        if stride == 1 or reach == 0:
            return F.conv2d(x, p["w"], p["b"], stride, reach)
        return F.conv2d(F.pad(x, (reach - 1, reach) * 2), p["w"], p["b"], stride)

    def classify(image: Tensor) -> Tensor:
        x = F.max_pool2d(conv(stem, image.permute(0, 3, 1, 2), 2).relu(), 3, 2, ceil_mode=True)
        for b in blocks:
            skip, stride = (conv(b["skip"], x, 2), 2) if "skip" in b else (x, 1)
            x = (skip + conv(b["second"], conv(b["first"], x, stride).relu())).relu()
        return dense(head, x.mean((2, 3)))

    return classify


MODELS: dict[str, Callable[..., Callable[[Tensor], Any]]] = {
    "gpt2_prefill": gpt2_prefill,
    "resnet18": resnet18,
    "matmul_1024": lambda a: lambda b: a @ b,
    "bf16_mlp": lambda up, down: lambda x: F.silu(x @ up) @ down,
    "fft_filter": lambda image: lambda response: torch.fft.irfft2(torch.fft.rfft2(image) * response),
    "argsort_axis_0": lambda: lambda x: x.argsort(dim=0, stable=True),
    "cumsum_axis_0": lambda: lambda x: x.cumsum(0),
    "cumsum_axis_1": lambda: lambda x: x.cumsum(1),
}
