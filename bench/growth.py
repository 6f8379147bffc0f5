"""How Canter's costs grow: with ten times the layers or the elements, and from an empty disk cache to a warm one.

Each figure is the median of three new processes. Memory is the program's own: temporaries, results and code.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time

import jax
import jax.numpy as jnp
import layers
import networks
from case import normal

REPEATS = 3


def measure(blocks: int, rows: int) -> dict[str, float]:
    """Compiles GPT-2 with `blocks` layers, or if that is 0, compiles and runs one layer's MLP on `rows` rows."""
    if blocks:
        params = networks.gpt_params(50257, 768, 1)
        params["blocks"] *= blocks
        arguments = params, jnp.zeros(rows, jnp.int32)
        lowered = jax.jit(lambda p, ids: networks.gpt_hidden(p, ids, 12)[-1] @ p["tokens"].T).lower(*arguments)
    else:
        arguments = layers.block_params(256), normal(rows, 256)
        lowered = jax.jit(layers.feed_forward).lower(*arguments)
    start = time.perf_counter()
    compiled = lowered.compile()
    figures = {"compile ms": (time.perf_counter() - start) * 1e3}
    jax.block_until_ready(compiled(*arguments))
    start = time.perf_counter()
    jax.block_until_ready(compiled(*arguments))
    figures["run ms"] = (time.perf_counter() - start) * 1e3
    memory = compiled.memory_analysis()
    assert memory is not None
    parts = memory.temp_size_in_bytes, memory.output_size_in_bytes, memory.generated_code_size_in_bytes
    return figures | {"memory MB": sum(parts) / 1e6}


def in_new_process(size: tuple[int, int], cache: str) -> dict[str, float]:
    environment = os.environ | {"JAX_PLATFORMS": "canter", "CANTER_CACHE_DIR": cache}
    return dict(json.loads(subprocess.check_output([sys.executable, __file__, *map(str, size)], env=environment)))


def compare(title: str, first: tuple[int, int], second: tuple[int, int]) -> None:
    pairs = []
    for _ in range(REPEATS):
        with tempfile.TemporaryDirectory() as cache:
            pairs.append((in_new_process(first, cache), in_new_process(second, cache)))
    for key in pairs[0][0]:
        before, after = (statistics.median(pair[side][key] for pair in pairs) for side in (0, 1))
        print(f"{title:34}{key:12}{before:9.1f} {after:9.1f} {after / before:6.2f}x", flush=True)


if __name__ == "__main__":
    if len(sys.argv) > 1:
        print(json.dumps(measure(int(sys.argv[1]), int(sys.argv[2]))))
    else:
        compare("GPT-2, cold and from the cache", (12, 128), (12, 128))
        compare("GPT-2, 12 and 120 layers", (12, 128), (120, 128))
        compare("MLP, 4,000 and 40,000 rows", (0, 4_000), (0, 40_000))
