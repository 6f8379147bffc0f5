"""Runs a seeded sample of small programs beside XLA:CPU, each at two sizes, and lists the cliffs.

A program is listed if, at either size, it is under 0.9x XLA:CPU's speed, holds more memory or gives other results, or
if its time grows faster than its work.
"""

import argparse
import json
import math
import os
import select
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sweep.dice import FAMILIES
from sweep.measure import SIZES, Figures

SLOW, VERY_SLOW = 0.9, 0.5
# Time may grow as this power of the work, since the larger size no longer fits in the nearer caches.
STEEPEST_GROWTH = 1.5
MEMORY_MARGIN, MEMORY_SLACK_BYTES = 1.1, 1 << 20


@dataclass
class Outcome:
    number: int
    title: str
    sizes: list[Figures]  # Empty if it failed.

    @property
    def compared(self) -> list[Figures]:
        return [figures for figures in self.sizes if figures.xla_seconds > 0]

    @property
    def ratios(self) -> list[float]:
        return [figures.xla_seconds / figures.canter_seconds for figures in self.compared]

    @property
    def growth(self) -> float:
        small, large = self.sizes
        return math.log(large.canter_seconds / small.canter_seconds, SIZES[1] / SIZES[0])

    def faults(self) -> list[str]:
        if not self.sizes:
            return ["fails"]
        found = {
            "differs": not all(figures.agrees for figures in self.sizes),
            "grows faster than its work": self.growth > STEEPEST_GROWTH,
            f"under {VERY_SLOW}x": min(self.ratios) < VERY_SLOW,
            f"under {SLOW}x": min(self.ratios) < SLOW,
            "holds more memory": any(
                figures.canter_bytes > MEMORY_MARGIN * figures.xla_bytes + MEMORY_SLACK_BYTES
                for figures in self.compared
            ),
        }
        return [fault for fault, holds in found.items() if holds]

    def __str__(self) -> str:
        if not self.sizes:
            return f"{self.number:4} {self.title}: fails"
        large = self.sizes[-1]
        speed = " ".join(f"{ratio:6.2f}x" for ratio in self.ratios).ljust(15)
        memory = self.compared[-1].xla_bytes / max(self.compared[-1].canter_bytes, 1)
        figures = f"{speed} {large.canter_seconds * 1e3:8.2f} ms  n^{self.growth:.2f} {memory:5.2f}x"
        return f"{self.number:4} {figures}  {self.title}  {', '.join(self.faults())}"


class Worker:
    """A process that measures programs. It is replaced if one of them ends it or takes too long."""

    def __init__(self, seed: int, patience: float, cache: str) -> None:
        self.seed, self.patience, self.cache = seed, patience, cache
        self.process = self.start()

    def start(self) -> "subprocess.Popen[bytes]":
        return subprocess.Popen(
            [sys.executable, "-m", "sweep.measure", str(self.seed)],
            cwd=Path(__file__).parents[1],
            env=os.environ | {"JAX_PLATFORMS": "cpu,canter", "CANTER_CACHE_DIR": self.cache},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
        )

    def stop(self) -> None:
        self.process.kill()
        self.process.communicate()

    def reply(self) -> Any:
        assert self.process.stdout
        ready = select.select([self.process.stdout], [], [], self.patience)[0]
        line = self.process.stdout.readline() if ready else b""
        return json.loads(line) if line else None

    def measure(self, number: int) -> Outcome:
        assert self.process.stdin
        self.process.stdin.write(b"%d\n" % number)
        title = self.reply()
        sizes = title and self.reply()
        if not sizes:
            self.stop()
            self.process = self.start()
        return Outcome(number, title or "", [Figures(**figures) for figures in sizes or []])


def summary(outcomes: list[Outcome]) -> str:
    faults = [fault for outcome in outcomes for fault in outcome.faults()]
    ratios = [ratio for outcome in outcomes for ratio in outcome.ratios]
    lines = [f"{len(outcomes)} programs" + (f", geomean {statistics.geometric_mean(ratios):.2f}x" if ratios else "")]
    for fault in sorted(set(faults)):
        lines.append(f"  {fault}: {faults.count(fault)} ({faults.count(fault) / len(outcomes):.1%})")
    return "\n".join(lines)


def main() -> int:
    parser = argparse.ArgumentParser("./dev bench --sweep", description=__doc__)
    parser.add_argument("numbers", nargs="*", type=int, help="run only these programs of the seed")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--programs", type=int, default=320)
    parser.add_argument("--family", nargs="+", choices=FAMILIES, metavar="NAME", help=f"any of: {', '.join(FAMILIES)}")
    parser.add_argument("--all", action="store_true", help="list the programs that are fine too")
    parser.add_argument("--patience", type=float, default=60, help="seconds to wait for one program")
    options = parser.parse_args()
    names = list(FAMILIES)
    numbers = options.numbers or range(options.programs)
    numbers = [number for number in numbers if names[number % len(names)] in (options.family or names)]

    print("number, speed against XLA:CPU at both sizes, time, growth, memory against XLA:CPU, program")
    outcomes = []
    with tempfile.TemporaryDirectory() as cache:
        worker = Worker(options.seed, options.patience, cache)
        try:
            for number in numbers:
                outcomes.append(worker.measure(number))
                if options.all or options.numbers or outcomes[-1].faults():
                    print(outcomes[-1], flush=True)
        finally:
            worker.stop()
    print(summary(outcomes))
    return int(any(not outcome.sizes or "differs" in outcome.faults() for outcome in outcomes))


if __name__ == "__main__":
    sys.exit(main())
