"""Times scaled_dot_product_attention under torch.compile(backend="canter"), beside eager PyTorch's fused kernel.

Both take short turns in one process, and the turn with the median ratio is reported. Every result is compared with
eager's.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from pytorch import print_beside_eager
from torch.nn.functional import scaled_dot_product_attention


@dataclass
class Shape:
    heads: int
    tokens: int
    depth: int
    causal: bool = True
    key_heads: int | None = None
    gradient: bool = False


SHAPES = {
    "causal_2048": Shape(12, 2048, 64),
    "causal_2048_deep": Shape(8, 2048, 128),
    "causal_2048_grouped": Shape(14, 2048, 64, key_heads=2),
    "causal_512": Shape(12, 512, 64),
    "full_1500": Shape(6, 1500, 64, causal=False),
    "causal_2048_gradient": Shape(12, 2048, 64, gradient=True),
}


def prepare(name: str) -> dict[str, Callable[[], Any]]:
    shape = SHAPES[name]
    key_heads = shape.key_heads or shape.heads
    sizes = [(1, heads, shape.tokens, shape.depth) for heads in (shape.heads, key_heads, key_heads)]
    operands = [torch.randn(size, requires_grad=shape.gradient) for size in sizes]
    cotangent = torch.randn(sizes[0])

    def attend(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
        return scaled_dot_product_attention(q, k, v, is_causal=shape.causal, enable_gqa=key_heads < shape.heads)

    def run(function: Callable[..., torch.Tensor]) -> Any:
        result = function(*operands)
        return torch.autograd.grad(result, operands, cotangent) if shape.gradient else result

    compiled = torch.compile(attend, backend="canter", fullgraph=True)
    torch.testing.assert_close(run(compiled), run(attend), rtol=1e-4, atol=1e-4)
    return {"eager": lambda: run(attend), "canter": lambda: run(compiled)}


if __name__ == "__main__":
    print_beside_eager(__doc__, list(SHAPES), prepare)
