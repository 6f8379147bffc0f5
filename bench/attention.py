"""Times scaled_dot_product_attention under torch.compile(backend="canter"), beside eager PyTorch's fused kernel.

Both take short turns in one process, and the turn with the median ratio is reported. Every result is compared with
eager's.
"""

import argparse
import os
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from pytorch import turn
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


def prepare(shape: Shape) -> dict[str, Callable[[], Any]]:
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("shapes", nargs="*", help=f"any of: {', '.join(SHAPES)}")
    parser.add_argument("--turns", type=int, default=5)
    options = parser.parse_args()
    if unknown := set(options.shapes) - set(SHAPES):
        parser.error(f"no shape {', '.join(sorted(unknown))}; there are: {', '.join(SHAPES)}")

    print("| shape | eager ms | Canter ms | speed |\n| --- | ---: | ---: | ---: |")
    for name in options.shapes or SHAPES:
        calls = prepare(SHAPES[name])
        turns = [{engine: turn(call) for engine, call in calls.items()} for _ in range(options.turns)]
        eager, canter = sorted(turns, key=lambda times: times["eager"] / times["canter"])[len(turns) // 2].values()
        print(f"| `{name}` | {eager * 1e3:.1f} | {canter * 1e3:.1f} | {eager / canter:.2f}x |", flush=True)
        torch.compiler.reset()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:
        os.environ["CANTER_CACHE_DIR"] = cache
        main()
