"""One compile for a range of sizes: results beside XLA:CPU's, errors, files and the work that is left out."""

import os
import re

import canter
import jax
import numpy as np
import polymorphic
import pytest
from canter import _native
from canter._deploy import arrays
from canter._deploy.loaded import LoadedProgram
from processes import ROOT, refusal, succeed

DYNAMIC = ROOT.parent / "shared" / "stablehlo-tests" / "dynamic"
RANGES = {"b": "2..5", "n": "17..32", "m": "2..9"}
SIZES = [{"b": 5, "n": 32, "m": 9}, {"b": 2, "n": 17, "m": 2}, {"b": 3, "n": 26, "m": 7}]


def names_in(shape):
    return shape.split(", ")


def spelled(shapes, ranges):
    sizes = ([f"[{it}={ranges[it]}]" if it in ranges else it for it in names_in(shape)] for shape in shapes)
    return ",".join("x".join([*shape, "f32"]) for shape in sizes)


def arguments_of(shapes, sizes):
    random = np.random.default_rng(sum(sizes.values()))
    return [random.normal(size=[int(sizes.get(it, it)) for it in names_in(shape)]).astype("f") for shape in shapes]


def compiled(name, ranges, device="cpu", *wrap):
    shapes = spelled(polymorphic.CASES[name][1], ranges)
    return LoadedProgram(_native.compile(polymorphic.export(name, *wrap), {"shapes": shapes, "device": device})).main


def assert_agrees(name, run, sizes):
    function, shapes = polymorphic.CASES[name]
    arguments = arguments_of(shapes, sizes)
    with jax.default_device(jax.devices("cpu")[0]):
        expected = jax.jit(function)(*arguments)
    found = run(*arguments)
    for place, pair in enumerate(zip(found if isinstance(found, tuple) else [found], expected, strict=True)):
        np.testing.assert_allclose(*pair, rtol=2e-4, atol=2e-5, err_msg=f"result {place} at {sizes}", strict=True)


@pytest.mark.parametrize("name", polymorphic.CASES)
def test_padding_never_reaches_a_result(name):
    runs = [compiled(name, RANGES, device) for device in ("cpu", "vulkan")]
    runs.append(compiled(name, RANGES, "cpu", polymorphic.after_a_product))
    for sizes in SIZES:
        for run in runs:
            # The memory that the next call takes its padding from is left full of NaNs.
            run(*(x * np.nan for x in arguments_of(polymorphic.CASES[name][1], {"b": 5, "n": 31, "m": 8})))
            assert_agrees(name, run, sizes)


@pytest.mark.parametrize("name", ["joins", "slices", "encoder"])
def test_a_long_range_is_served_by_buckets(name):
    run = compiled(name, {"b": "2..3", "n": "1..70", "m": "3..3"})
    for n in (1, 2, 16, 17, 64, 65, 70):
        assert_agrees(name, run, {"b": 3, "n": n, "m": 3})


def test_an_encoder_computes_no_padding_and_keeps_its_attention_fused(monkeypatch, tmp_path):
    monkeypatch.setenv("CANTER_DUMP", str(tmp_path / "dump"))
    monkeypatch.setenv("CANTER_CACHE_DIR", str(tmp_path / "cache"))
    assert_agrees("encoder", compiled("encoder", {"b": "3..4", "n": "257..512"}), {"b": 3, "n": 300})
    (plan,) = (tmp_path / "dump").rglob("*lay-out-arena*")
    kernels = re.split(r"^ *kernel ", plan.read_text(), flags=re.MULTILINE)[1:]
    kernels = [kernel for kernel in kernels if re.search(r"< (512|2048)\b", kernel)]
    assert len(kernels) >= 12
    assert int(plan.read_text().split()[2]) < 4 * 2 * 512 * 512 * 4  # The arena has no room for the scores.
    assert [kernel.count("buffer0 is needed where") for kernel in kernels] == [2] * len(kernels)


RUNNING_SUM = """
ml_program.global private mutable @total : tensor<f32>
func.func @main(%x: tensor<?x2xf32>, %y: tensor<?xf32>) -> (tensor<?xf32>, tensor<f32>) {
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %rows = stablehlo.reduce(%x init: %zero) applies stablehlo.add across dimensions = [1]
    : (tensor<?x2xf32>, tensor<f32>) -> tensor<?xf32>
  %both = stablehlo.add %rows, %y : tensor<?xf32>
  %sum = stablehlo.reduce(%both init: %zero) applies stablehlo.add across dimensions = [0]
    : (tensor<?xf32>, tensor<f32>) -> tensor<f32>
  %old = ml_program.global_load @total : tensor<f32>
  %new = stablehlo.add %old, %sum : tensor<f32>
  ml_program.global_store @total = %new : tensor<f32>
  return %both, %new : tensor<?xf32>, tensor<f32>
}"""


def ones(rows, others=None):
    return np.ones((rows, 2), "f"), np.ones(rows if others is None else others, "f")


@pytest.fixture
def source(tmp_path):
    (tmp_path / "sum.mlir").write_text(RUNNING_SUM)
    return tmp_path / "sum.mlir"


@pytest.mark.parametrize("device", ["cpu", "vulkan"])
def test_a_length_outside_a_files_range_is_refused_and_changes_nothing(source, path, device):
    succeed("canter", "compile", source, "-o", path, "--target", device, "--shapes", "[n=0..40]x2xf32,[n]xf32")
    model = canter.load(path, device=device)
    assert [model.main(*ones(rows))[1] for rows in (0, 1, 33)] == [0, 3, 102]
    with pytest.raises(canter.Error, match=r"n is 41, which is outside the range 0\.\.40"):
        model.main(*ones(41))
    with pytest.raises(canter.Error, match="argument 1 of main, with n = 3, must be 3xf32, but is 4xf32"):
        model.main(*ones(3, 4))
    assert model.state["total"] == 102


def test_the_command_runs_and_describes_such_a_file(source, path):
    succeed("canter", "compile", source, "-o", path, "--cpu", "native", "--shapes", "[n=1..40]x2xf32,[n]xf32")
    described = succeed("canter", "inspect", path)
    assert described.count("main([n]x2xf32, [n]xf32) -> (?xf32, f32) for n=1..40") == 1
    assert "3xf32" in succeed("canter", "run", path, "-i", "3x2xf32=1", "-i", "3xf32=1")
    assert "needs its inputs" in refusal("canter", "profile", path)


def test_bounds_are_ranges_and_sizes_that_must_agree_are_checked():
    bounded = RUNNING_SUM.replace("?x2xf32", "?x2xf32, #stablehlo.bounds<20, ?>")
    model = LoadedProgram(_native.compile(bounded.replace("?xf32", "?xf32, #stablehlo.bounds<20>"), {}))
    assert model.main(*ones(20))[0].tolist() == [3] * 20
    with pytest.raises(canter.Error, match="add: the sizes 4 and 3 must be equal"):
        model.main(*ones(3, 4))
    with pytest.raises(canter.Error, match="cannot run with size0 = 1, size1 = 19"):
        model.main(*ones(1, 19))


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ("[n]x2xf32,[n]xf32", "the size 'n' has no range"),
        ("[n=9..2]x2xf32,[n]xf32", "must rise"),
        ("[n=1..4]x2xf32,[n=1..5]xf32", "n has two ranges"),
        ("[n=1..4]x2xf32,[n+]xf32", "needs a number or a name at character 3"),
        ("[n=1..4]x[n]xf32,[n]xf32", "which the shapes do not fit"),
        ("[n=1..4]x2xf32,[n+50]xf32", "add: the shapes must be the same"),
    ],
)
def test_bad_ranges_are_refused(shapes, message):
    with pytest.raises(canter.Error, match=re.escape(message)):
        _native.compile(RUNNING_SUM, {"shapes": shapes})


def test_an_op_that_cannot_be_padded_says_so():
    types = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n"), np.float32)
    text = jax.export.export(
        jax.jit(lambda x: jax.lax.conv(x[None, None], x[None, None], (1,), "VALID")), platforms=["cpu"]
    )(types).mlir_module()
    with pytest.raises(canter.Error, match="the size of a window cannot vary at run time"):
        _native.compile(text, {"shapes": "[n=2..8]xf32"})


def test_the_exporter_takes_symbolic_shapes(path):
    exporter = canter.Exporter()
    total = exporter.variable("total", np.float32(0))

    def add_pairs(x):
        total.value += x.sum()
        return x.reshape(-1, 2).sum(1)

    shape = jax.export.symbolic_shape("2*n", constraints=["n >= 2", "n <= 20"])
    exporter.function("add_pairs", add_pairs, jax.ShapeDtypeStruct(shape, np.float32))
    exporter.save(path, cpus="native")
    model = canter.load(path)
    assert repr(model.add_pairs) == "add_pairs(x: [2*n]xf32) -> (?xf32) for n=2..20"
    assert model.add_pairs([1, 2, 3, 4, 5, 6]).tolist() == [3, 7, 11]
    with pytest.raises(canter.Error, match="must be 4xf32, but is 5xf32"):
        model.add_pairs([1] * 5)
    assert model.state["total"] == 21
    with pytest.raises(canter.Error, match="the size m has no upper bound"):
        exporter.function("unbounded", add_pairs, jax.ShapeDtypeStruct(jax.export.symbolic_shape("2*m"), np.float32))


@pytest.mark.skipif(not DYNAMIC.is_dir(), reason="it needs StableHLO's test files")
def test_stablehlos_dynamic_programs_agree_with_fixed_sizes():
    random, compared = np.random.default_rng(0), 0
    for program in sorted(DYNAMIC.glob("*.mlir"))[:: int(os.environ.get("TEST_DYNAMIC_STEP", "4"))]:
        text = program.read_text()
        types = re.findall(r"%arg\d+: tensor<(\S*)>", re.search(r"@main\((.*?)\) ->", text)[1])
        sizes = next((index for index, name in enumerate(types) if name != "i64"), len(types))
        shapes = ",".join(["i64=?"] * sizes + types[sizes:])
        try:
            ranged = LoadedProgram(_native.compile(text, {"shapes": shapes.replace("?", "[n]") + ",[n=2..7]"}))
        except canter.Error as error:
            assert re.search("cannot vary at run time|window_strides must have", str(error)), program.name
            continue
        fixed = _native.compile(text, {"shapes": shapes.replace("?", "3")})
        specs = fixed.functions[0].parameters
        arguments = [(3 * random.normal(size=it.shape)).astype(arrays.numpy_dtype(it.dtype)) for it in specs]
        results = (jax.tree.leaves(model.main(*arguments)) for model in (ranged, LoadedProgram(fixed)))
        for pair in zip(*results, strict=True):
            found, expected = (x.astype(np.complex128) for x in pair)
            np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-4, err_msg=program.name, strict=True)
        compared += 1
    assert compared >= 90
