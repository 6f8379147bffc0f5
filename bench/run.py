"""Times the same JAX programs on XLA:CPU and Canter, and checks that their results agree.

Each engine gets a new process and an empty cache for each workload. They then take short turns, so that a machine
whose speed drifts slows all alike, and the turn with the median ratio is reported. Every ratio is XLA:CPU's figure
over Canter's. "Of limit" is the time that the contractions would take at the machine's peak f32 rate, or that reading
the arguments and writing the results would take at its memory bandwidth, whichever is longer, as a share of Canter's.
"""

import argparse
import json
import os
import select
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np
import quantised
import report
from engines import BASELINE, RIVALS, SUBJECT
from limits import measure_limits
from report import Figures, Row
from worker import SUITE

DOCS = Path(__file__).resolve().parents[1] / "docs"
PLATFORMS = {"cpu": "canter", "vulkan": "canter_vulkan"}
SETTLE_SECONDS = 0.02  # Lets the last engine's threads stop spinning.


class NoFiguresError(Exception):
    """Its text goes in the table."""


class Worker:
    def __init__(self, name: str, engine: str, platform: str, patience: float, stack: ExitStack) -> None:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self.label, self.log, self.patience = f"{name} on {engine}", folder / "log", patience
        settings = {"JAX_PLATFORMS": platform if engine == SUBJECT else "cpu", "CANTER_CACHE_DIR": str(folder)}
        self.process = subprocess.Popen(
            [sys.executable, Path(__file__).with_name("worker.py"), name, engine, folder / "results.npz"],
            env=os.environ | settings,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=stack.enter_context(self.log.open("w")),
            text=True,
            start_new_session=True,
        )
        stack.enter_context(self.process)
        stack.callback(self.stop)
        self.start = self.reply()
        if not self.start:
            raise NoFiguresError("")
        self.results = list(np.load(folder / "results.npz").values())

    def stop(self) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)  # With any compiler that it has started.

    def reply(self) -> Figures:
        assert self.process.stdout
        if not select.select([self.process.stdout], [], [], self.patience)[0]:
            self.stop()
            raise NoFiguresError(f"over {self.patience:g} s")
        if line := self.process.stdout.readline():
            return dict(json.loads(line))
        print(f"{self.label} exited with {self.process.wait()}: {self.log.read_text()[-400:]}", file=sys.stderr)
        raise NoFiguresError("fails")

    def turn(self) -> Figures:
        time.sleep(SETTLE_SECONDS)
        print(file=self.process.stdin, flush=True)
        return self.start | self.reply()

    def check_against(self, baseline: "Worker") -> None:
        if len(self.results) != len(baseline.results) or not all(
            a.shape == b.shape and np.abs(a - b).max() <= baseline.start["tolerance"] * np.abs(a).max()
            for a, b in zip(baseline.results, self.results, strict=True)
        ):
            raise NoFiguresError("differs")


def measure(name: str, engines: list[str], platform: str, turns: int, patience: float) -> Row:
    row: Row = dict.fromkeys(engines, "")
    with ExitStack() as stack:
        workers: dict[str, Worker] = {}
        for engine in engines:
            try:
                worker = Worker(name, engine, platform, patience, stack)
                worker.check_against(workers.get(BASELINE, worker))
                worker.turn()
                workers[engine] = worker
            except NoFiguresError as error:
                row[engine] = str(error)
        if BASELINE not in workers or SUBJECT not in workers:
            return row
        rounds = [{engine: worker.turn() for engine, worker in workers.items()} for _ in range(turns)]
    middle = sorted(rounds, key=lambda turn: turn[BASELINE]["run_ms"] / turn[SUBJECT]["run_ms"])[turns // 2]
    return row | {engine: figures | {"peak_mb": rounds[-1][engine]["peak_mb"]} for engine, figures in middle.items()}


def update_docs(label: str, table: str) -> None:
    page, start, end = DOCS / "performance.md", f"<!-- {label} -->\n", f"<!-- /{label} -->"
    before, _, rest = page.read_text().partition(start)
    report.write_whole(page, f"{before}{start}{table}\n{end}{rest.partition(end)[2]}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workloads", nargs="*", help=f"any of: {', '.join(SUITE)}")
    parser.add_argument("--rivals", action="store_true", help=f"also time {', '.join(RIVALS)}")
    parser.add_argument("--quantised", action="store_true", help="time the spellings of quantised weights instead")
    parser.add_argument("--device", choices=PLATFORMS, default="cpu", help="where Canter runs; the others use the CPU")
    parser.add_argument("--turns", type=int, default=7)
    parser.add_argument("--patience", type=float, default=120, help="seconds to wait for an engine's answer")
    parser.add_argument("--write-docs", action="store_true", help="update docs/performance.md and its chart")
    parser.add_argument("--json", type=Path, help="save every figure")
    options = parser.parse_args()
    if unknown := set(options.workloads) - set(SUITE):
        parser.error(f"no workload {', '.join(sorted(unknown))}; there are: {', '.join(SUITE)}")
    if options.write_docs and options.device != "cpu":
        parser.error("the docs hold only the CPU's tables")
    if options.turns < 1:
        parser.error("--turns must be at least 1")

    lines = []

    def show(text: str) -> None:
        lines.append(text)
        print(text, flush=True)

    limits = measure_limits() if options.device == "cpu" else None
    rivals = list(RIVALS) if options.rivals else []
    rows = {}
    for name in options.workloads or [name for name in SUITE if (name in quantised.WORKLOADS) == options.quantised]:
        print(f"timing {name}", file=sys.stderr, flush=True)
        rows[name] = measure(
            name, [BASELINE, SUBJECT, *rivals], PLATFORMS[options.device], options.turns, options.patience
        )
        if limits and not isinstance(ours := rows[name][SUBJECT], str):
            limits.raise_to(ours["flops"], ours["bytes"], ours["run_ms"])
    if limits:
        rates = f"{limits.gflops:.0f} GFLOP/s, {limits.gigabytes_per_second:.1f} GB/s"
        show(f"Limits on {limits.threads} threads: {rates}.\n")
    show(report.header(rivals))
    for name, row in rows.items():
        show(report.table_row(name, row, limits))
    show(report.summary_row(rows, rivals))
    if options.json:
        report.write_whole(options.json, json.dumps(rows, indent=1))
    if options.write_docs:
        update_docs("quantised" if options.quantised else "bench", "\n".join(lines))
        if not options.quantised:
            report.write_whole(DOCS / "performance.svg", report.chart(rows))
    return int(any(report.ratio(row, "run_ms") is None for row in rows.values()))


if __name__ == "__main__":
    sys.exit(main())
