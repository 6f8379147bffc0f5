"""Times Canter beside ONNX Runtime, OpenVINO and eager PyTorch, on the same weights and threads.

Each row gets a new process, in which the engines take short turns. The turn with the median ratio to the fastest peer
is reported. An error is the root mean square of the difference from eager's f32 result, over that of the result.
"""

import argparse
import multiprocessing
import os
import statistics
import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pytorch import turn

from peers import models
from peers.engines import ENGINES, SUBJECT, Job

PRECISIONS = ["f32", "bf16", "int8"]
MOST_F32_ERROR = 1e-4
CHECKED_INPUTS = 16  # None of them calibrates. From one to the next, an error varies by a tenth.
OUT_OF_THE_RACE = 4  # A peer that takes this many times as long as the fastest has only one turn.
CONVERSIONS = Path(__file__).parents[2] / "build" / "peers"


@dataclass
class Row:
    seconds: dict[str, float]
    errors: dict[str, float] = field(default_factory=dict)

    @property
    def rival(self) -> str:
        return min((engine for engine in self.seconds if engine != SUBJECT), key=self.seconds.__getitem__)

    @property
    def speed(self) -> float:
        return self.seconds[self.rival] / self.seconds[SUBJECT]


def error_of(result: Any, expected: torch.Tensor) -> float:
    found = result.float() if isinstance(result, torch.Tensor) else torch.from_numpy(result.astype(np.float32))
    return float((found - expected).norm() / expected.norm())


def measure(name: str, precision: str, threads: int, turns: int) -> Row:
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # The converters' reports stay out of the table.
    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)
    job = Job(models.load(name), precision, threads, CONVERSIONS / name)
    expected = job.model.module(job.model.inputs[0])
    checks = [job.model.inputs[0], *(job.model.draw() for _ in range(CHECKED_INPUTS - 1))]
    engines = {name: engine for name, prepare in ENGINES.items() if (engine := prepare(job))}
    calls = {name: engine(job.model.inputs[0]) for name, engine in engines.items()}
    errors = {engine: error_of(call(), expected) for engine, call in calls.items()}
    if precision == "f32" and not all(error < MOST_F32_ERROR for error in errors.values()):
        raise AssertionError(f"the engines disagree on {name}: {errors}")
    first = Row({engine: turn(call) for engine, call in calls.items()})
    racing = [it for it in calls if it == SUBJECT or first.seconds[it] < OUT_OF_THE_RACE * first.seconds[first.rival]]
    rows = [first, *(Row(first.seconds | {it: turn(calls[it]) for it in racing}) for _ in range(turns - 1))]
    row = sorted(rows, key=lambda row: row.speed)[turns // 2]
    wanted = [job.model.module(x) for x in checks]
    for it in (SUBJECT, row.rival):
        row.errors[it] = statistics.mean(error_of(engines[it](x)(), y) for x, y in zip(checks, wanted, strict=True))
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", help=f"any of: {', '.join(models.MODELS)}")
    parser.add_argument("--precision", choices=PRECISIONS, action="append")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--turns", type=int, default=5)
    options = parser.parse_args()
    if unknown := set(options.models) - set(models.MODELS):
        parser.error(f"no model {', '.join(sorted(unknown))}; there are: {', '.join(models.MODELS)}")
    os.environ["CANTER_THREADS"] = str(options.threads)

    columns = [*(f"{engine} ms" for engine in ENGINES), "speed", "error", "that peer's"]
    print(f"| model | precision | {' | '.join(columns)} |\n| --- | --- |{' ---: |' * len(columns)}")
    speeds: dict[str, list[float]] = {precision: [] for precision in options.precision or PRECISIONS}
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as processes:
        for precision in speeds:
            for name in options.models or models.MODELS:
                row = processes.submit(measure, name, precision, options.threads, options.turns).result()
                speeds[precision].append(row.speed)
                times = [f"{row.seconds[engine] * 1e3:.4g}" if engine in row.seconds else "" for engine in ENGINES]
                errors = [f"{row.errors[engine]:.3g}" for engine in (SUBJECT, row.rival)]
                print(f"| `{name}` | {precision} | {' | '.join([*times, f'{row.speed:.2f}x', *errors])} |", flush=True)
    speeds["all"] = [speed for each in speeds.values() for speed in each]
    for precision, each in speeds.items():
        print(f"| geomean | {precision} |{' |' * len(ENGINES)} **{statistics.geometric_mean(each):.2f}x** | | |")


if __name__ == "__main__":
    main()
