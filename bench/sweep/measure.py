"""Runs samples on XLA:CPU and Canter in one process: python -m sweep.measure SEED

It reads a program's number from each line of its input, and answers with two lines of JSON: the title, and the figures.
"""

import json
import statistics
import sys
import time
from dataclasses import asdict, dataclass
from typing import Any

import jax
import numpy as np

from sweep.sample import Sample, sample

SIZES = (100_000, 1_600_000)
TURN_SECONDS = 0.012
SETTLE_SECONDS = 0.002  # Lets the other engine's threads stop spinning.
TURNS, CLOSE_TURNS = 3, 11  # A ratio near the bar or under it gets more turns.
CLOSE_RATIO = 1.25
PATIENCE_SECONDS = 1.5  # For one engine's turns at one size.
# Some programs are quadratic on XLA:CPU. If it is this far behind at the small size, it sits out the large one.
HOPELESS_SECONDS, HOPELESS_RATIO = 0.005, 20


@dataclass
class Figures:
    """Of one program at one size. Bytes are those of the results and the temporaries."""

    canter_seconds: float
    canter_bytes: int
    xla_seconds: float = 0  # 0 if XLA:CPU was left out.
    xla_bytes: int = 0
    agrees: bool = True


class Engine:
    def __init__(self, platform: str, program: Sample) -> None:
        self.arguments = jax.device_put(program.arguments, jax.devices(platform)[0])
        self.compiled = jax.jit(program.function, keep_unused=True).lower(*self.arguments).compile()
        memory = self.compiled.memory_analysis()
        assert memory is not None
        self.bytes = memory.temp_size_in_bytes + memory.output_size_in_bytes
        self.results = [np.asarray(leaf) for leaf in jax.tree.leaves(self.compiled(*self.arguments))]
        self.spent = 0.0

    def turn(self) -> float:
        time.sleep(SETTLE_SECONDS)
        times: list[float] = []
        began = time.perf_counter()
        while (start := time.perf_counter()) < began + TURN_SECONDS or not times:
            jax.block_until_ready(self.compiled(*self.arguments))
            times.append(time.perf_counter() - start)
        self.spent += sum(times)
        return statistics.median(times)


def agree(expected: Any, actual: Any) -> bool:
    """Loosely, since the two round differently: the tests hold the tight bounds."""
    if expected.dtype.kind in "iub":
        return bool(np.mean(expected != actual) < 1e-3)
    tolerance = 0.1 if expected.dtype.itemsize < 4 else 2e-3
    expected, actual = (np.nan_to_num(x.astype(np.complex128), posinf=1e9, neginf=-1e9) for x in (expected, actual))
    return bool(np.linalg.norm(actual - expected) <= tolerance * np.linalg.norm(expected))


def measure(program: Sample) -> Figures:
    xla, canter = Engine("cpu", program), Engine("canter", program)
    turns: list[tuple[float, float]] = []

    def middle() -> tuple[float, float]:
        return sorted(turns, key=lambda turn: turn[0] / turn[1])[len(turns) // 2]

    while not turns or max(xla.spent, canter.spent) < PATIENCE_SECONDS:
        turns.append((xla.turn(), canter.turn()))
        if len(turns) >= (CLOSE_TURNS if middle()[0] < CLOSE_RATIO * middle()[1] else TURNS):
            break
    xla_seconds, canter_seconds = middle()
    agrees = all(map(agree, xla.results, canter.results))
    return Figures(canter_seconds, canter.bytes, xla_seconds, xla.bytes, agrees)


def measure_alone(program: Sample) -> Figures:
    canter = Engine("canter", program)
    return Figures(statistics.median(canter.turn() for _ in range(TURNS)), canter.bytes)


def serve(seed: int) -> None:
    jax.config.update("jax_enable_x64", True)
    for line in sys.stdin:
        small, large = (sample(seed, int(line), size) for size in SIZES)
        print(json.dumps(large.title), flush=True)
        first = measure(small)
        is_hopeless = first.xla_seconds > max(HOPELESS_SECONDS, HOPELESS_RATIO * first.canter_seconds)
        second = measure_alone(large) if is_hopeless else measure(large)
        print(json.dumps([asdict(first), asdict(second)]), flush=True)
        jax.clear_caches()


if __name__ == "__main__":
    serve(int(sys.argv[1]))
