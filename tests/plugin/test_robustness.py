"""Nothing takes the process down: bad input, threads, forks, Ctrl-C and long lives."""

import signal
import subprocess
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from reference import assert_close, compile_module, finish, normal, run_script, start_script


@pytest.fixture(autouse=True)
def client_stays_usable() -> Iterator[None]:
    yield
    assert jnp.arange(4).sum() == 6


def test_an_unknown_custom_call_names_the_users_line() -> None:
    with pytest.raises(Exception, match=r"test_robustness\.py:\d+.*no handler is registered for 'missing'"):
        jax.jit(lambda x: jax.ffi.ffi_call("missing", x)(x))(jnp.ones(2))


def test_an_op_that_cannot_run_is_named() -> None:
    source = """func.func @main(%token: !stablehlo.token) -> tensor<f32> {
      %x:2 = "stablehlo.infeed"(%token) : (!stablehlo.token) -> (tensor<f32>, !stablehlo.token) loc("model.py":7:3)
      return %x#0 : tensor<f32> }"""
    with pytest.raises(Exception, match=r"model\.py:7:3: infeed"):
        compile_module(source)


def test_a_damaged_executable_is_refused() -> None:
    executable = compile_module(jax.jit(jnp.sin).lower(1.0).as_text())
    damaged = bytearray(executable.client.serialize_executable(executable))
    damaged[-30] ^= 1
    with pytest.raises(Exception, match="damaged"):
        executable.client.deserialize_executable(bytes(damaged), jax.devices(), None)


def test_wrong_arguments_are_refused() -> None:
    executable = compile_module(jax.jit(jnp.sin).lower(normal(1000)).as_text())
    with pytest.raises(Exception, match=r"argument 0 is f32\[2\], but the program takes f32\[1000\]"):
        executable.execute([jnp.ones(2)])


def test_a_failed_allocation_keeps_donated_arguments() -> None:
    x = jnp.ones(3)
    with pytest.raises(Exception, match="out of memory"):
        jax.jit(lambda x: (x + 1, jnp.full((1 << 20, 1 << 20), x[0])), donate_argnums=0)(x)
    assert x.tolist() == [1, 1, 1]


def test_a_callbacks_exception_reaches_the_caller() -> None:
    with pytest.raises(Exception, match="ZeroDivisionError"):
        jax.jit(lambda x: jax.pure_callback(lambda _: 1 // 0, x, x))(jnp.ones(2))
    with pytest.raises(Exception, match="Incorrect output shape"):
        jax.jit(lambda x: jax.pure_callback(lambda v: v[:1], x, x))(jnp.ones(2))


def test_a_bad_thread_count_is_named() -> None:
    _, errors = start_script("jax.devices()", CANTER_THREADS="many").communicate()
    assert "CANTER_THREADS is 'many'" in errors


def test_threads_compile_and_run_at_once() -> None:
    shared = jax.jit(lambda x: jnp.sort(x @ x.T).sum(0))

    def work(number: int) -> None:
        x = normal(150 + number % 3, 70, seed=number)
        for _ in range(10):
            assert_close(shared(x), np.sort(x @ x.T).sum(0), 1e-5)
        assert_close(jax.jit(lambda x: jnp.tanh(x * number))(x), np.tanh(x * number), 1e-6)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(24)))


def test_a_forked_child_runs_and_is_told_that_it_cannot_compile() -> None:
    source = """
        square = jax.jit(lambda x: (x @ x).sum())
        x = np.ones((300, 300), np.float32)
        square(x).block_until_ready()
        if (child := os.fork()) == 0:
            try:
                print(square(x).item(), flush=True)
                jnp.tanh(x)
            except RuntimeError as error:
                print("spawn" in str(error), flush=True)
            os._exit(0)
        print(os.waitpid(child, 0)[1])"""
    assert run_script(source).split() == ["27000000.0", "True", "0"]


@pytest.mark.parametrize("size", [1, 300_000], ids=["native", "stepped"])
def test_ctrl_c_stops_an_endless_loop(size: int) -> None:
    source = f"""
        import signal
        signal.signal(signal.SIGINT, signal.default_int_handler)

        def endless(x):
            jax.debug.callback(lambda: print("running", flush=True))
            return lax.while_loop(lambda x: x[0] < 2, jnp.cos, x)

        try:
            try:
                jax.jit(endless)(jnp.ones({size}))
            finally:
                str()  # Python raises KeyboardInterrupt at its next call.
        except KeyboardInterrupt:
            print("stopped", lax.fori_loop(0, 10, lambda i, x: x + i, 0))"""
    process = start_script(source)
    assert process.stdout is not None
    assert process.stdout.readline() == "running\n"
    with pytest.raises(subprocess.TimeoutExpired):
        process.wait(0.5)
    process.send_signal(signal.SIGINT)
    assert finish(process) == "stopped 45"


def test_training_gives_the_same_bits_on_any_number_of_threads() -> None:
    source = """
        import hashlib
        rng = np.random.default_rng(0)
        shapes = [(3, 3, 4, 16), (1024, 96), (96, 10), (32, 8, 8, 4), (50, 96)]
        kernel, hidden, out, x, table = (rng.standard_normal(shape, np.float32) / 9 for shape in shapes)
        labels = rng.integers(0, 10, 32)

        def loss(p):
            y = lax.conv_general_dilated(x, p[0], (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"))
            y = jnp.tanh(jax.nn.standardize(y).reshape(32, -1) @ p[1] + p[3][labels])
            return -jax.nn.log_softmax(y @ p[2])[np.arange(32), labels].mean() + 1e-4 * (p[1] ** 2).sum()

        step = jax.jit(lambda p: [w - 0.01 * g for w, g in zip(p, jax.grad(loss)(p))])
        p = [kernel, hidden, out, table]
        for _ in range(200):
            p = step(p)
        assert loss(p) < loss([kernel, hidden, out, table])
        print(hashlib.sha256(b"".join(np.asarray(w).tobytes() for w in p)).hexdigest())"""
    assert len({run_script(source, CANTER_THREADS=count) for count in ("1", "2", "5")}) == 1


def growth(setup: str, work: str, rounds: int) -> Any:
    """How many MiB and mappings the last four fifths of the rounds add."""
    source = f"""
        import gc, pathlib
        {setup}

        def usage(rounds):
            for i in rounds:
                {work}
            gc.collect()
            read = lambda name: pathlib.Path("/proc/self", name).read_text()
            return np.array([int(read("statm").split()[1]) // 256, read("maps").count("\\n")])

        before = usage(range({rounds} // 5))
        print(*usage(range({rounds} // 5, {rounds})) - before)"""
    return [int(figure) for figure in run_script(source).split()]


def test_a_million_calls_leave_memory_flat() -> None:
    megabytes, mappings = growth("f, x = jax.jit(lambda x: (x + 1, x.sum())), jnp.ones(50)", "f(x)", 1_000_000)
    assert megabytes <= 2
    assert mappings <= 5


def test_five_thousand_programs_leave_memory_flat() -> None:
    setup = (
        "x = jnp.ones(3, jnp.int32); client = x.device.client; text = jax.jit(lambda x: x * 98765).lower(x).as_text()"
    )
    work = "client.compile_and_load(text.replace('98765', str(i)), client.devices()).execute([x])"
    megabytes, mappings = growth(setup, work, 5000)
    assert megabytes <= 8
    assert mappings <= 10
