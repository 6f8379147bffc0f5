"""The benchmark's sweep: its programs are right on Canter, and its verdicts follow from the figures."""

import jax
import pytest
from reference import run_on
from sweep.__main__ import Outcome
from sweep.dice import FAMILIES
from sweep.measure import Figures, agree
from sweep.sample import sample


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("number", range(len(FAMILIES)), ids=list(FAMILIES))
def test_each_family_agrees_with_xla(number):
    program = sample(0, number, 5000)
    expected, actual = (run_on(name, jax.jit(program.function), *program.arguments) for name in ("cpu", "canter"))
    assert all(map(agree, expected, actual)), program.title


@pytest.mark.parametrize(
    ("large", "faults"),
    [
        (Figures(16, 10**7, 20, 10**7), []),
        (Figures(16, 10**7, 12, 10**7), ["under 0.9x"]),
        (Figures(16, 10**7, 7, 10**7), ["under 0.5x", "under 0.9x"]),
        (Figures(256, 10**7), ["grows faster than its work"]),
        (Figures(16, 10**8, 20, 10**7, agrees=False), ["differs", "holds more memory"]),
    ],
)
def test_verdicts(large, faults):
    assert Outcome(0, "", [Figures(1, 10**6, 2, 10**6), large]).faults() == faults
