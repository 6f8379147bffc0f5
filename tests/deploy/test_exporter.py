"""canter.Exporter with JAX, and canter.load."""

import dataclasses
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import canter
import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from jax import lax
from processes import succeed
from safetensors.numpy import load_file, save_file

SIZE = 50_000  # Large enough to be mapped from the file.


def saved(exporter, path, **options):
    exporter.save(path, cpus="native", **options)
    return canter.load(path)


def exported(function, path, *arguments, **keywords):
    exporter = canter.Exporter()
    exporter.function("f", function, *arguments, **keywords)
    return saved(exporter, path).f


def test_each_file_packs_its_own_weights_for_all_its_functions(tmp_path):
    x = np.arange(30 * 200, dtype=np.float32).reshape(30, 200) % 7
    models = {}
    for factor in (1, 2):
        exporter = canter.Exporter()
        frozen = exporter.constant("frozen", np.eye(200, dtype=np.float32) * factor)
        trained = exporter.variable("trained", np.eye(200, dtype=np.float32))
        for rows in (10, 30):
            exporter.function("f", lambda x, frozen=frozen, trained=trained: x @ frozen.value @ trained.value, x[:rows])
        models[factor] = saved(exporter, tmp_path / f"{factor}.canter", weights=tmp_path / f"{factor}.safetensors")
    for gain in (1, 3):
        for factor, model in models.items():
            model.state["trained"] = np.eye(200, dtype=np.float32) * gain
            for rows in (10, 30):
                np.testing.assert_array_equal(model.f(x[:rows]), x[:rows] * factor * gain)
    assert (tmp_path / "1.canter").read_bytes()[8] == 2


@pytest.fixture
def swapper():
    exporter = canter.Exporter()
    gain = exporter.constant("gain", 2.0)
    pair = exporter.variable("pair", [np.arange(SIZE, dtype=np.float32), jax.ShapeDtypeStruct((SIZE,), np.float32)])

    def swap(shift):
        first, second = pair.value
        pair.value = [second[::-1] + gain.value * shift, first]
        return first[:2]

    exporter.function("swap", swap, 0.0)
    exporter.function("total", lambda: pair.value[0][0] + pair.value[1][0])
    return exporter


@pytest.mark.parametrize("weights", [None, "weights.safetensors"])
def test_functions_share_state_and_instances_do_not(swapper, path, weights):
    model = saved(swapper, path, weights=weights and path.with_name(weights))
    assert (path.stat().st_size < 4 * SIZE) == bool(weights)
    assert [model.swap(shift).tolist() for shift in (1, 10, 0)] == [[0, 1], [2, 2], [SIZE + 19, SIZE + 18]]
    assert model.total() == SIZE + 21
    assert canter.load(path).total() == 0


def test_state_is_read_written_saved_and_restored(swapper, path, tmp_path):
    model = saved(swapper, path)
    assert list(model.state) == ["gain", "pair.0", "pair.1"]
    model.state["pair.1"] = np.full(SIZE, 7, np.float32)
    model.state.save(checkpoint := tmp_path / "state.safetensors")
    assert {name: value[1] for name, value in load_file(checkpoint).items()} == {"pair.0": 1, "pair.1": 7}
    other = canter.load(path)
    other.state.restore(checkpoint)
    assert other.total() == 7

    save_file({"pair.0": np.ones(SIZE, np.float32)}, checkpoint)
    with pytest.raises(canter.Error, match=r"has no tensor 'pair\.1'"):
        other.state.restore(checkpoint)
    with pytest.raises(canter.Error, match="'gain' is constant"):
        other.state["gain"] = 1.0
    with pytest.raises(canter.Error, match=f"must be {SIZE}xf32, but is 3xf32"):
        other.state["pair.0"] = [1, 2, 3]
    assert other.total() == 7


def test_a_refused_call_names_what_was_expected_and_changes_nothing(swapper, path):
    model = saved(swapper, path)
    for arguments, message in [
        ((), r"swap\(shift: f32\) -> \(2xf32\) needs 1 argument, but was given 0"),
        ((np.ones(2, np.float32),), r"argument 0 \(shift\) of swap must be f32, but is 2xf32"),
        ((np.float64(1),), "must be f32, but is f64"),
        ((1j,), "must be f32, but is complex<f64>"),
        (("one",), "Canter has no arrays of"),
    ]:
        with pytest.raises(canter.Error, match=message):
            model.swap(*arguments)
    np.testing.assert_array_equal(model.state["pair.0"], np.arange(SIZE))


def test_calls_on_one_instance_take_turns(path):
    exporter = canter.Exporter()
    count = exporter.variable("count", jax.ShapeDtypeStruct((SIZE,), np.int32))
    exporter.function("bump", lambda: setattr(count, "value", count.value[::-1] + 1))
    model = saved(exporter, path)
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(lambda _: model.bump(), range(400))) == {None}
    assert (model.state["count"] == 400).all()


def test_pytrees_keep_their_shape(path):
    @jax.tree_util.register_dataclass
    @dataclasses.dataclass
    class Point:
        y: object
        x: object

    def function(point, table, *, scale):
        return {"sum": [point.x - point.y, None], "rest": (table["b"] * scale, Point(table["a"][0], point.x))}

    call = exported(function, path, Point(0, 0), {"b": 0, "a": [0]}, scale=0)
    expected = {"sum": [1, None], "rest": (30, {"y": 4, "x": 2})}
    assert call(Point(1, 2), {"a": [4], "b": 3}, scale=10) == expected
    assert call({"x": 2, "y": 1}, {"a": [4], "b": 3}, scale=10) == expected
    with pytest.raises(canter.Error, match=r"f's arguments\[1\] must have the keys \['a', 'b'\], but has \['a'\]"):
        call(Point(1, 2), {"a": [4]}, scale=10)


@pytest.mark.parametrize("dtype", ["bool", "int2", "int4", "uint4", "float8_e4m3fn", "bfloat16", "complex64"])
def test_dtypes_cross_as_arguments_results_and_state(path, dtype):
    x = np.array([1, -2, 0, 1, -1]).astype(getattr(ml_dtypes, dtype, dtype))
    exporter = canter.Exporter()
    kept = exporter.variable("kept", x)
    exporter.function("f", lambda y: (y[::-1], y.real.astype(float) + kept.value.real.astype(float)), x)
    model = saved(exporter, path)
    model.state.save(path.with_suffix(".state"))
    model.state.restore(path.with_suffix(".state"))
    for found, wanted in zip(model.f(x), (x[::-1], 2 * x.real.astype(np.float32)), strict=True):
        assert (found.dtype, found.tobytes()) == (wanted.dtype, wanted.tobytes())
    assert model.state["kept"].tobytes() == x.tobytes()


def test_any_layout_and_any_dlpack_array_is_taken(path):
    class OnlyDlpack:
        def __init__(self, array):
            self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__

    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    half = jnp.ones((), jnp.bfloat16, device=jax.devices("cpu")[0])
    call = exported(lambda x, y: x + y, path, x, half)
    for given in (np.asfortranarray(x), x.astype(">f4"), jnp.asarray(x), OnlyDlpack(x), x.tolist()):
        np.testing.assert_array_equal(call(given, OnlyDlpack(half)), x + 1)


def test_a_random_key_is_state(path):
    exporter = canter.Exporter()
    key = exporter.variable("key", jax.random.key(7))

    def draw():
        key.value, fresh = jax.random.split(key.value)
        return jax.random.bits(fresh)

    exporter.function("draw", draw)
    model = saved(exporter, path)
    second, first = jax.random.split(jax.random.key(7))
    assert [model.draw(), model.draw()] == [jax.random.bits(first), jax.random.bits(jax.random.split(second)[1])]


def test_a_large_constant_is_stored_once(path):
    table = np.arange(250_000, dtype=np.float32)
    exporter = canter.Exporter()
    exporter.function("at", lambda i: jnp.asarray(table)[i], 0)
    exporter.function("dot", lambda x: x @ table, table)
    exporter.save(path)
    assert path.stat().st_size < 1.1 * table.nbytes
    assert canter.load(path).at(77) == 77


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda fixed, free: setattr(fixed, "value", 1.0), "fixed is a constant"),
        (lambda fixed, free: setattr(free, "value", jnp.ones(2)), r"free is f32, but is assigned float32\[2\]"),
        (lambda fixed, free: setattr(free, "value", [1.0]), "free has the structure"),
        (lambda fixed, free: lax.cond(free.value > 0, lambda: setattr(free, "value", 1.0), list), "control flow"),
        (lambda fixed, free: jax.debug.print("{}", free.value), "has a Python callback"),
        (lambda fixed, free: jax.debug.print("{}", free.value, ordered=True), "has a Python callback"),
        (
            lambda fixed, free: jax.pure_callback(np.sin, free.value, free.value),
            r"test_exporter.py:\d+.*Python callback",
        ),
        (lambda fixed, free: jax.ffi.ffi_call("mine", jax.typeof(free.value))(), "the foreign function 'mine'"),
    ],
)
def test_what_cannot_be_exported_is_named(path, body, message):
    exporter = canter.Exporter()
    state = exporter.constant("fixed", 0.0), exporter.variable("free", 0.0)
    with pytest.raises(canter.Error, match=message):
        exporter.function("f", lambda: body(*state))
        exporter.save(path)
    assert not path.exists()


def test_exporting_needs_no_platform_and_loading_no_framework(path):
    environment = {name: value for name, value in os.environ.items() if name != "JAX_PLATFORMS"}
    export = f"import canter; it = canter.Exporter(); it.function('f', lambda x: x + 1, 0); it.save('{path}')"
    succeed(sys.executable, "-c", export, env=environment)
    load = f"import canter, sys; print(canter.load('{path}').f(1), {{'jax', 'torch'}} & set(sys.modules))"
    assert succeed(sys.executable, "-c", load) == "2 set()\n"


def test_a_save_of_two_files_is_whole_or_nothing(tmp_path):
    folder, library = Path(__file__).parent, tmp_path / "interrupt.so"
    succeed("cc", "-shared", "-fPIC", folder / "interrupt.c", "-o", library, "-ldl")
    command = [sys.executable, "-m", "pytest", "-q", f"--basetemp={tmp_path}/saves", folder / "interrupted_saves.py"]
    assert " passed" in succeed(*command, env=os.environ | {"LD_PRELOAD": str(library)})


def test_weights_and_program_cannot_be_one_file_by_a_link(swapper, path):
    swapper.save(path, cpus="native")
    path.with_name("link").symlink_to(path)
    with pytest.raises(canter.Error, match="cannot both be"):
        swapper.save(path, cpus="native", weights=path.with_name("link"))
    assert canter.load(path).total() == 0
