"""The least time that a workload could take: the machine's measured limits, and the work that cannot be avoided."""

import math
import os
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
from case import Case
from jax.extend.core import jaxprs_in_params


@dataclass
class Limits:
    threads: int
    gflops: float
    gigabytes_per_second: float

    def least_ms(self, flops: float, bytes_moved: float) -> float:
        return max(flops / self.gflops, bytes_moved / self.gigabytes_per_second) / 1e6

    def raise_to(self, flops: float, bytes_moved: float, ms: float) -> None:
        """A workload that beats a measured limit shows that the machine can do more."""
        self.gflops = max(self.gflops, flops / ms / 1e6)
        self.gigabytes_per_second = max(self.gigabytes_per_second, bytes_moved / ms / 1e6)


def measure_limits() -> Limits:
    threads = len(os.sched_getaffinity(0))
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder, "limits")
        flags = ["-std=c++20", "-O2", "-march=native", "-ffp-contract=fast", "-pthread"]
        subprocess.run(["g++", *flags, Path(__file__).with_suffix(".cpp"), "-o", program], check=True)
        gflops, bandwidth = map(float, subprocess.check_output([program, str(threads)]).split())
    return Limits(threads, gflops, bandwidth)


def contraction_flops(jaxpr: Any) -> float:
    """Of matrix products and convolutions. A loop whose length is not known counts once."""
    total = 0.0
    for equation in jaxpr.eqns:
        options = equation.params
        if equation.primitive.name == "dot_general":
            terms: float = math.prod(equation.invars[0].aval.shape[i] for i in options["dimension_numbers"][0][0])
        elif equation.primitive.name == "conv_general_dilated":
            kernel = equation.invars[1].aval
            terms = kernel.size / kernel.shape[options["dimension_numbers"].rhs_spec[0]]
            terms /= math.prod(options["lhs_dilation"])
        else:
            repeats = options["length"] if equation.primitive.name == "scan" else 1
            total += repeats * sum(map(contraction_flops, jaxprs_in_params(options)))
            continue
        total += 2 * terms * equation.outvars[0].aval.size
    return total


def unavoidable_work(case: Case) -> dict[str, float]:
    """The contractions' flops, and the bytes of every argument and of every result that is not updated in place."""
    if not case.jit:
        return {"flops": 0, "bytes": 0}
    jaxpr, results = jax.make_jaxpr(case.fn, return_shape=True)(*case.args)
    arrays = jax.tree.leaves((case.args, results[1:] if case.carry else results))
    size = sum(x.size * (0.5 if x.dtype.name.endswith("int4") else x.dtype.itemsize) for x in arrays)
    return {"flops": contraction_flops(jaxpr.jaxpr), "bytes": size}
