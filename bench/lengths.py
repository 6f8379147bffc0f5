"""Times torch.compile(backend="canter") on lengths that change, beside eager PyTorch, with published weights.

  requests   An embedding service: 200 requests of 1 to 4 texts of 2 to 250 tokens through all-MiniLM-L6-v2.
  start      That model's first call in a new process, beside backend="eager", which is Dynamo's time alone.
  generate   transformers' generate() with its default cache on SmolLM2-135M, at prompt lengths that are new.

The engines take turns on each input, and every result is compared with eager's.
"""

import argparse
import copy
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from typing import Any

import torch
import transformers as hf
from canter import _native

ENCODER, DECODER = "sentence-transformers/all-MiniLM-L6-v2", "HuggingFaceTB/SmolLM2-135M-Instruct"
SETTLE_SECONDS = 0.02  # Lets the last engine's threads stop spinning.
FIXED_SHAPES = [(1, 24), (1, 200), (2, 70), (3, 40), (4, 140)]


class Compiles:
    """Counts the programs that Canter compiles."""

    def __init__(self) -> None:
        self.count, self._compile = 0, _native.compile
        _native.compile = self

    def __call__(self, source: str | bytes, options: Mapping[str, object]) -> _native.Program:
        self.count += 1
        return self._compile(source, options)


def timed(function: Callable[..., Any], *arguments: Any, **named: Any) -> tuple[float, Any]:
    time.sleep(SETTLE_SECONDS)
    began = time.perf_counter()
    result = function(*arguments, **named)
    return time.perf_counter() - began, result


def request(texts: int, length: int) -> dict[str, torch.Tensor]:
    """A batch as a tokenizer pads it: the first text is the longest."""
    ends = torch.tensor([length, *(random.randint(2, length) for _ in range(texts - 1))])
    mask = (torch.arange(length) < ends[:, None]).long()
    tokens = torch.randint(1000, 30000, mask.shape) * mask
    return {"input_ids": tokens, "token_type_ids": torch.zeros_like(mask), "attention_mask": mask}


def encode(model: Any, inputs: Mapping[str, torch.Tensor], expected: Any) -> float:
    seconds, outputs = timed(model, **inputs)
    try:
        torch.testing.assert_close(outputs[0], expected[0], rtol=0, atol=1e-4)
    except AssertionError:  # On some CPUs, eager is the one that is off.
        exact = hf.AutoModel.from_pretrained(ENCODER, dtype=torch.float64)(**inputs)
        torch.testing.assert_close(outputs[0].double(), exact[0], rtol=0, atol=1e-4)
    return seconds


def requests(options: argparse.Namespace) -> None:
    model, compiles = hf.AutoModel.from_pretrained(ENCODER), Compiles()
    settings = {"frozen_weights": options.frozen}
    compiled = torch.compile(model, backend="canter", dynamic=True, options=settings)
    seen = {(texts, length) for texts in (1, 3) for length in (16, 32, 64, 128, 256)}
    warming = sum(timed(compiled, **request(*shape))[0] for shape in sorted(seen))
    print(f"Each power of two, once: {warming:.1f} s, {compiles.count} programs")

    compiles.count, eager, ours, first, second = 0, 0.0, 0.0, 0.0, 0.0
    for _ in range(options.requests):
        shape = random.randint(1, 4), random.randint(2, 250)
        inputs = request(*shape)
        seconds, expected = timed(model, **inputs)
        once = encode(compiled, inputs, expected)
        eager, ours = eager + seconds, ours + once
        if shape not in seen:
            seen.add(shape)
            model(**inputs)  # So that both calls find the caches as eager PyTorch leaves them.
            first, second = first + once, second + encode(compiled, inputs, expected)
    print(f"{options.requests} requests: eager {eager:.2f} s, Canter {ours:.2f} s, {eager / ours:.2f}x as fast")
    print(f"A new shape takes {first / second:.2f}x a seen one; {compiles.count} more programs")

    ratios = []
    fixed = torch.compile(lambda **inputs: model(**inputs), backend="canter", dynamic=False, options=settings)
    for shape in FIXED_SHAPES[: options.requests]:
        inputs = request(*shape)
        expected = model(**inputs)
        fixed(**inputs)
        turns = [[encode(each, inputs, expected) for each in (compiled, fixed)] for _ in range(3 * options.turns)]
        ratios.append(statistics.median(varying / constant for varying, constant in turns))
        print(f"{shape[0]} x {shape[1]} tokens: a run-time length takes {ratios[-1]:.2f}x a fixed one")
    print(f"Geomean: {statistics.geometric_mean(ratios):.2f}x")


def first_call(backend: str) -> None:
    model, inputs = hf.AutoModel.from_pretrained(ENCODER), request(3, 40)
    expected = model(**inputs)
    began = time.perf_counter()
    outputs = torch.compile(model, backend=backend, dynamic=True)(**inputs)
    print(time.perf_counter() - began)
    torch.testing.assert_close(outputs[0], expected[0], rtol=0, atol=1e-4)


def start(options: argparse.Namespace) -> None:
    def in_new_process(backend: str, cache: str) -> float:
        command, settings = [sys.executable, __file__, "--first-call", backend], {"CANTER_CACHE_DIR": cache}
        return float(subprocess.run(command, check=True, stdout=subprocess.PIPE, env=os.environ | settings).stdout)

    turns = []
    for _ in range(options.turns):
        with tempfile.TemporaryDirectory() as cache:
            turns.append([in_new_process(backend, cache) for backend in ("eager", "canter", "canter")])
    eager, cold, warm = map(statistics.median, zip(*turns, strict=True))
    print(f'First call: backend="eager" {eager:.2f} s', end="; ")
    print(f"cold cache {cold:.2f} s, {cold / eager:.2f}x; warm cache {warm:.2f} s, {warm / eager:.2f}x")


def generate(options: argparse.Namespace) -> None:
    model, compiles = hf.AutoModelForCausalLM.from_pretrained(DECODER, dtype=torch.float32), Compiles()
    compiled = copy.deepcopy(model)
    compiled.compile(backend="canter", dynamic=True)
    passage = hf.AutoTokenizer.from_pretrained(DECODER).encode(__doc__)
    settings = {"do_sample": False, "min_new_tokens": options.tokens, "max_new_tokens": options.tokens}
    for turn, length in enumerate([20, 27, 23, 31, 18, 45, 38, 9][: 1 + options.turns]):
        prompt, compiles.count = torch.tensor([passage[:length]]), 0
        (eager, expected), (ours, tokens) = (timed(each.generate, prompt, **settings) for each in (model, compiled))
        torch.testing.assert_close(tokens, expected)
        print(f"{'New length' if turn else 'First call'}, {length} + {options.tokens} tokens", end=": ")
        print(f"eager {eager:.2f} s, Canter {ours:.2f} s, {eager / ours:.2f}x as fast; {compiles.count} programs")


def main() -> None:
    parts = {function.__name__: function for function in (requests, start, generate)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", help=f"any of: {', '.join(parts)}")
    parser.add_argument("--requests", type=int, default=200)
    parser.add_argument("--tokens", type=int, default=24, help="to generate")
    parser.add_argument("--frozen", action="store_true", help="serve the requests with frozen_weights")
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--first-call", metavar="BACKEND", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"no part {', '.join(sorted(unknown))}; there are: {', '.join(parts)}")
    hf.logging.set_verbosity_error()
    hf.logging.disable_progress_bar()
    torch.set_grad_enabled(False)
    torch.manual_seed(0)
    random.seed(0)
    if options.first_call:
        first_call(options.first_call)
        return
    with tempfile.TemporaryDirectory() as cache:
        os.environ["CANTER_CACHE_DIR"] = cache
        for name in options.parts or parts:
            parts[name](options)
            torch.compiler.reset()


if __name__ == "__main__":
    main()
