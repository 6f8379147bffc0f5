"""`canter compile`, `inspect` and `doctor`, and `run` and `profile` on compiled files."""

import os

import canter
import jax
import numpy as np
import pytest
from jax.interpreters import mlir
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo
from processes import attempt, refusal, succeed
from safetensors.numpy import save_file

COUNTER = """
module {
  ml_program.global private mutable @count(dense<5> : tensor<i32>) : tensor<i32>
  ml_program.global private mutable @odd : tensor<i32>
  ml_program.global public @step(dense<1> : tensor<i32>) : tensor<i32>

  func.func private @bump() {
    %0 = ml_program.global_load @count : tensor<i32>
    %1 = ml_program.global_load_const @step : tensor<i32>
    %2 = stablehlo.add %0, %1 : tensor<i32>
    ml_program.global_store @count = %2 : tensor<i32>
    return
  }

  func.func @count_to(%limit: tensor<i32>) -> tensor<i32> {
    %before = ml_program.global_load @count : tensor<i32>
    %end = stablehlo.while(%n = %limit) : tensor<i32> cond {
      %0 = ml_program.global_load @count : tensor<i32>
      %1 = stablehlo.compare LT, %0, %n : (tensor<i32>, tensor<i32>) -> tensor<i1>
      stablehlo.return %1 : tensor<i1>
    } do {
      func.call @bump() : () -> ()
      %0 = ml_program.global_load @count : tensor<i32>
      %one = stablehlo.constant dense<1> : tensor<i32>
      %1 = stablehlo.and %0, %one : tensor<i32>
      "stablehlo.case"(%1) ({
        stablehlo.return
      }, {
        %2 = "ml_program.global_load"() <{global = @odd}> : () -> tensor<i32>
        %3 = stablehlo.add %2, %0 : tensor<i32>
        ml_program.global_store @odd = %3 : tensor<i32>
        stablehlo.return
      }) : (tensor<i32>) -> ()
      stablehlo.return %n : tensor<i32>
    }
    return %before : tensor<i32>
  }

  func.func public @peek() -> (tensor<i32>, tensor<i32>) {
    %0 = ml_program.global_load @count : tensor<i32>
    %1 = ml_program.global_load @odd : tensor<i32>
    return %0, %1 : tensor<i32>, tensor<i32>
  }
}"""

EXTERNAL = """
ml_program.global private @w(#ml_program.extern<tensor<3xf32>> : tensor<3xf32>) : tensor<3xf32>
func.func @main() -> tensor<3xf32> {
  %0 = ml_program.global_load_const @w : tensor<3xf32>
  return %0 : tensor<3xf32>
}"""


def compile_text(source, path, *flags):
    succeed("canter", "compile", "-", "-o", path, "--cpu", "native", *flags, input=source)


def test_globals_are_state(path):
    compile_text(COUNTER, path)
    model, other = canter.load(path), canter.load(path)
    assert list(model.functions) == ["count_to", "peek"]
    assert (model.count_to(10), model.count_to(12), model.peek()) == (5, 10, (12, 7 + 9 + 11))
    assert other.peek() == (5, 0)
    listing = succeed("canter", "inspect", path)
    for line in ["count_to(i32) -> (i32)", "count: i32, mutable, stored", "odd: i32, mutable, zeros", "chosen here"]:
        assert line in listing


def test_a_program_that_fails_keeps_its_state(path):
    source = r"""
      ml_program.global private mutable @count(dense<5> : tensor<i32>) : tensor<i32>
      func.func @main(%choice: tensor<i32>) -> tensor<i32> {
        %old = ml_program.global_load @count : tensor<i32>
        %new = stablehlo.add %old, %old : tensor<i32>
        ml_program.global_store @count = %new : tensor<i32>
        %fails = stablehlo.compare LT, %choice, %new : (tensor<i32>, tensor<i32>) -> tensor<i1>
        "stablehlo.if"(%fails) ({
          stablehlo.custom_call @canter.fail(%choice, %old)
            {has_side_effect = true, backend_config = "first\00second\00"} : (tensor<i32>, tensor<i32>) -> ()
          stablehlo.return
        }, {
          stablehlo.return
        }) : (tensor<i1>) -> ()
        return %new : tensor<i32>
      }"""
    compile_text(source, path)
    model = canter.load(path)
    for choice, message in ((1, "^second$"), (2, "failed with 2"), (-1, "failed with -1")):
        with pytest.raises(canter.Error, match=message):
            model.main(choice)
    assert model.main(99) == 10
    assert "first" in refusal("canter", "run", path, "-i", "i32=0")


def test_run_starts_from_the_initial_globals(path):
    compile_text(COUNTER, path)
    compiled = succeed("canter", "run", path, "-f", "peek")
    assert compiled == "tensor<i32>\n5\ntensor<i32>\n0\n"
    dumped = succeed("canter", "dump", "-", input=COUNTER)
    assert succeed("canter", "run", "-", "-f", "peek", input=dumped) == compiled


def test_globals_in_bytecode(path, tmp_path):
    source = """
      "ml_program.global"() {is_mutable, sym_name = "x", type = tensor<f32>,
                             value = dense<3.0> : tensor<f32>} : () -> ()
      func.func @main() -> tensor<f32> {
        %0 = "ml_program.global_load"() {global = @x} : () -> tensor<f32>
        %1 = stablehlo.add %0, %0 : tensor<f32>
        "ml_program.global_store"(%1) {global = @x} : (tensor<f32>) -> ()
        return %1 : tensor<f32>
      }"""
    with mlir.make_ir_context() as context:
        context.allow_unregistered_dialects = True
        data = stablehlo.serialize_portable_artifact(ir.Module.parse(source), "1.13.0", allow_other_dialects=True)
    (tmp_path / "x.mlirbc").write_bytes(data)
    succeed("canter", "compile", tmp_path / "x.mlirbc", "-o", path)
    model = canter.load(path)
    assert (model.main(), model.main()) == (6, 12)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("private mutable @count", "private @count", "@count is stored to, but is not mutable"),
        ("global_load_const @step", "global_load_const @stop", "there is no global @stop"),
        ("mutable @odd : tensor<i32>", "mutable @odd : tensor<f32>", "the global @odd is a tensor<f32>"),
        ("mutable @odd : tensor<i32>", "mutable @odd : tensor<?xi32>", "@odd must be a tensor with a static shape"),
        ("mutable @odd", "mutable @step", "@step is defined twice"),
        ("cond {", "cond { func.call @bump() : () -> ()", "only in a function, a loop's body or a branch"),
    ],
)
def test_misused_globals_are_named(path, old, new, message):
    assert message in refusal("canter", "compile", "-", "-o", path, input=COUNTER.replace(old, new))
    assert not path.exists()


def test_weights_beside_the_file(tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    first.mkdir()
    assert "no --weights file has" in refusal("canter", "compile", "-", "-o", first / "m.canter", input=EXTERNAL)
    save_file({"w": np.ones(3, np.float32)}, first / "w.safetensors")
    compile_text(EXTERNAL, first / "m.canter", "--weights", first / "w.safetensors")
    first.rename(second)
    path, weights = second / "m.canter", second / "w.safetensors"
    save_file({"w": np.float32([1, 2, 3])}, weights)
    assert canter.load(path).main().tolist() == [1, 2, 3]

    weights.write_bytes(weights.read_bytes()[:-1])
    assert "w.safetensors: it is cut short" in refusal("canter", "run", path)
    save_file({"w": np.ones(4, np.float32)}, weights)
    assert "'w' must be F32[3], but is F32[4]" in refusal("canter", "run", path)
    weights.unlink()
    assert "w.safetensors: cannot open it" in refusal("canter", "run", path)


def test_dynamic_sizes_are_compiled_as_listed(path, tmp_path):
    shape = jax.ShapeDtypeStruct(jax.export.symbolic_shape("2 * b, 3"), np.float32)
    source = tmp_path / "mean.mlirbc"
    source.write_bytes(jax.export.export(jax.jit(lambda x: x.mean(0)))(shape).mlir_module_serialized)
    command = "canter", "compile", source, "-o", path
    assert "list the sizes to compile it for" in refusal(*command)
    assert "which the shapes do not fit" in refusal(*command, "--shapes", "2x4xf32")
    assert "Division had remainder 1" in refusal(*command, "--shapes", "3x3xf32")
    succeed(*command, "--shapes", "2x3xf32", "--shapes", "main:8x3xf32")

    assert succeed("canter", "run", path, "-i", "8x3xf32=2") == "tensor<3xf32>\n[2, 2, 2]\n"
    assert "not compiled for the arguments (4x3xf32)" in refusal("canter", "run", path, "-i", "4x3xf32=2")
    assert "needs 1 --input, found 0" in refusal("canter", "run", path)
    assert "has no function 'other'" in refusal("canter", "run", path, "-f", "other")
    assert "loaded in" in succeed("canter", "profile", path, "--runs", "2")
    assert "compiled already" in refusal("canter", "dump", path)
    assert canter.load(path).main([[1, 2, 3], [3, 4, 5]]).tolist() == [2, 3, 4]


def test_a_size_that_is_an_argument_is_built_in(path):
    source = """func.func @main(%n: tensor<1xi64>) -> tensor<?xi32> {
      %0 = stablehlo.dynamic_iota %n, dim = 0 : (tensor<1xi64>) -> tensor<?xi32>
      return %0 : tensor<?xi32>
    }"""
    compile_text(source, path, "--shapes", "1xi64=3")
    assert canter.load(path).main().tolist() == [0, 1, 2]


def test_doctor_passes_here_and_names_each_problem(tmp_path):
    report = succeed("canter", "doctor", env=os.environ | {"CANTER_CACHE_DIR": str(tmp_path)})
    assert "self-test  compiled code agrees" in report
    assert "CanterDevice(id=0)" in report
    (tmp_path / "file").touch()
    settings = {"CANTER_CACHE_DIR": f"{tmp_path}/file/cache", "CANTER_THREADS": "0", "CANTER_LAPACK": f"{tmp_path}/no"}
    result = attempt("canter", "doctor", env=os.environ | settings, text=True)
    assert result.returncode == 1
    for advice in ["set CANTER_CACHE_DIR to", "CANTER_THREADS is '0'", "CANTER_LAPACK names", "cannot run on Canter"]:
        assert advice in result.stdout
