"""How whole networks are cut for 64 threads, by the counts in CANTER_DUMP's kernels.txt."""

import math
import re
from pathlib import Path
from typing import NamedTuple

import pytest
from reference import finish, start_script

THREADS = 64
BENCH = Path(__file__).parents[2] / "bench"
# A layer or two of each network, at its published width.
NETWORKS = """
    import hashlib, layers as nn, networks
    from case import integers, normal, weight

    def decoder():
        def quantised(inputs, outputs):
            groups = outputs, inputs // 64
            return integers(16, *groups, 64, dtype=jnp.uint4), normal(*groups, 1, scale=0.01)
        def linear(w, x):
            return x @ ((w[0].astype(np.float32) - 8) * w[1]).reshape(len(w[0]), -1).T
        def step(p, cache, x, at):
            q, k, v = (linear(p[name], nn.layer_norm(p["norm"], x)).reshape(1, -1, 64) for name in "qkv")
            cache, mixed = networks.cached_attention(cache, q, k, v, at)
            x = nn.layer_norm(p["norm"], x + linear(p["out"], mixed))
            return cache, x + linear(p["down"], jax.nn.silu(linear(p["gate"], x)) * linear(p["up"], x))
        sizes = {"q": 896, "k": 128, "v": 128, "out": 896, "gate": 4864, "up": 4864}
        p = {name: quantised(896, size) for name, size in sizes.items()}
        p |= {"down": quantised(4864, 896), "norm": nn.norm_params(896)}
        return step, p, [normal(256, 2, 64) for _ in "kv"], normal(1, 896), np.int32(128)

    def prefill():
        return (lambda p, x: nn.block(p, x, 12, nn.causal(512))), nn.block_params(768), normal(512, 768)

    def convolutional():
        def stages(p, x):
            for first, second, skip in p:
                x = jax.nn.relu(nn.conv(x, skip, 2) + nn.conv(jax.nn.relu(nn.conv(x, first, 2)), second))
            return x
        p = [(weight(3, 3, c, 2 * c), weight(3, 3, 2 * c, 2 * c), weight(1, 1, c, 2 * c)) for c in (64, 128)]
        return stages, p, normal(1, 56, 56, 64)

    for network in decoder, prefill, convolutional:
        function, *arguments = network()
        function.__name__ = network.__name__
        results = jax.tree.leaves(jax.jit(function)(*arguments))
        print(hashlib.sha256(b"".join(np.asarray(x).tobytes() for x in results)).hexdigest())"""


class Kernel(NamedTuple):
    tasks: int
    grain: int
    operations: int

    @property
    def threads(self) -> int:
        return min(math.ceil(self.tasks / self.grain), THREADS)

    @property
    def longest_share(self) -> float:
        return self.operations / self.tasks * math.ceil(self.tasks / self.threads)


def read_waves(path: Path) -> list[list[Kernel]]:
    waves: list[list[Kernel]] = []
    for joins, *counts in re.findall(r"^(  and )?\S+: (\d+) tasks, grain (\d+), (\d+)", path.read_text(), re.MULTILINE):
        waves += [] if joins else [[]]
        waves[-1].append(Kernel(*map(int, counts)))
    return waves


@pytest.fixture(scope="module")
def runs(tmp_path_factory: pytest.TempPathFactory) -> tuple[Path, list[str]]:
    """The dump for 64 threads, and the results' hashes on those and on one."""
    folder = tmp_path_factory.mktemp("dump")
    source = f"\n    import sys; sys.path.append({str(BENCH)!r})" + NETWORKS
    many = start_script(source, CANTER_THREADS=str(THREADS), CANTER_DUMP=str(folder))
    return folder, [finish(start_script(source, CANTER_THREADS="1")), finish(many)]


def test_the_bits_are_those_of_one_thread(runs: tuple[Path, list[str]]) -> None:
    one, many = runs[1]
    assert len(one.split()) == 3
    assert one == many


@pytest.mark.parametrize(
    ("network", "most_waits", "least_speedup"), [("decoder", 9, 55), ("prefill", 8, 55), ("convolutional", 8, 45)]
)
def test_waits_are_few_and_the_critical_path_is_short(
    runs: tuple[Path, list[str]], network: str, most_waits: int, least_speedup: int
) -> None:
    (path,) = runs[0].glob(f"*-jit_{network}/kernels.txt")
    waves = read_waves(path)
    work = [sum(kernel.operations for kernel in wave) for wave in waves]
    critical = [max(total / THREADS, *(k.longest_share for k in wave)) for wave, total in zip(waves, work, strict=True)]
    assert sum(any(kernel.threads > 1 for kernel in wave) for wave in waves) <= most_waits
    assert sum(work) / sum(critical) >= least_speedup
