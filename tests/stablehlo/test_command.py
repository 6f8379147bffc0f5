"""The `canter` command, as a user runs it."""

import ctypes
import re
import subprocess
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import pytest
from command import canter, succeed

PROGRAMS = sorted((Path(__file__).parent / "programs").glob("*.mlir"))

ADD = """
func.func @main(%a: tensor<2x3xf32>, %b: tensor<2x3xf32>) -> tensor<2x3xf32> {
  %0 = stablehlo.add %a, %b : tensor<2x3xf32>
  return %0 : tensor<2x3xf32>
}
"""


def reversal(element: str) -> str:
    tensor = f"tensor<2x3x4x{element}>"
    return f"""func.func @f(%a: {tensor}) -> {tensor} {{
      %0 = stablehlo.reverse %a, dims = [1] : {tensor}
      return %0 : {tensor}
    }}"""


def error_of(*arguments: object, stdin: str = "") -> str:
    result = canter(*arguments, stdin=stdin)
    assert (result.returncode, result.stdout) == (1, "")
    return result.stderr


@pytest.mark.parametrize("flags", [[], ["--evaluator"]], ids=["compiled", "evaluator"])
@pytest.mark.parametrize("program", PROGRAMS, ids=lambda path: path.stem)
def test_self_checking_programs(program: Path, flags: list[str]) -> None:
    cases = program.read_text().count("// -----") + 1
    assert succeed("check", program, *flags) == f"{cases} passed, 0 failed\n"


def test_run_prints_results() -> None:
    printed = succeed("run", "-", "--input", "2x3xf32=0.5", "--input", "2x3xf32=1,2,3,4,5,-6", stdin=ADD)
    assert printed == "tensor<2x3xf32>\n[[1.5, 2.5, 3.5],\n [4.5, 5.5, -5.5]]\n"


def test_random_inputs_repeat_and_differ_between_arguments() -> None:
    program = ADD.replace("add", "subtract")
    first, second = (succeed("run", "-", "-i", "2x3xf32=random", "-i", "2x3xf32=random", stdin=program) for _ in "12")
    assert first == second
    assert len(set(re.findall(r"-?\d\.\d+", first))) == 6


@pytest.mark.parametrize(
    ("element", "dtype", "order", "version"),
    [
        ("f32", "<f4", "C", (1, 0)),
        ("f64", ">f8", "F", (2, 0)),
        ("complex<f32>", ">c8", "F", (3, 0)),
        ("i1", "?", "F", (1, 0)),
        ("ui16", ">u2", "C", (1, 0)),
        ("bf16", ml_dtypes.bfloat16, "C", (1, 0)),
        ("i4", ml_dtypes.int4, "F", (1, 0)),
    ],
)
def test_npy_files(element: str, dtype: Any, order: Any, version: tuple[int, int], tmp_path: Path) -> None:
    values = np.arange(24).reshape(2, 3, 4) % 7 - 3
    array = (values * (1 + 2j) if "complex" in element else values).astype(dtype, order=order)
    with (tmp_path / "in.npy").open("wb") as file:
        np.lib.format.write_array(file, array, version)
    succeed("run", "-", "--input", tmp_path / "in.npy", "--output", tmp_path / "out.npy", stdin=reversal(element))
    result = np.load(tmp_path / "out.npy")
    np.testing.assert_array_equal(result.view(dtype) if result.dtype.kind == "V" else result, array[:, ::-1])


def test_wrong_inputs_name_what_was_expected(tmp_path: Path) -> None:
    file = tmp_path / "x.npy"
    np.save(file, np.zeros((3, 2)))
    message = error_of("run", "-", "-i", file, "-i", file, stdin=ADD)
    assert f"{file}: argument 0 must be a tensor<2x3xf32>, found tensor<3x2xf64>" in message
    file.write_bytes(file.read_bytes()[:-5])
    assert "cut short" in error_of("run", "-", "-i", file, "-i", file, stdin=ADD)
    assert "needs 2 --input, found 0" in error_of("run", "-", stdin=ADD)
    assert "needs one element or 6, found 2" in error_of("run", "-", "-i2x3xf32=1,2", "-i2x3xf32=1", stdin=ADD)
    assert "no function @g; it has @main" in error_of("run", "-", "--function", "g", stdin=ADD)
    assert "missing.mlir: cannot open it" in error_of("run", tmp_path / "missing.mlir")


def test_a_failed_run_leaves_the_output_alone(tmp_path: Path) -> None:
    output = tmp_path / "out.npy"
    output.write_text("earlier")
    error_of("run", "-", "-i", "2x3xf32=1", "-i", "2x3xi32=1", "-o", output, stdin=ADD)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]


def test_dynamic_shapes_follow_the_arguments() -> None:
    program = """func.func @main(%a: tensor<?xi32>) -> tensor<?xi32> {
      %0 = stablehlo.concatenate %a, %a, dim = 0 : (tensor<?xi32>, tensor<?xi32>) -> tensor<?xi32>
      return %0 : tensor<?xi32>
    }"""
    assert succeed("run", "-", "-i", "2xi32=1,2", stdin=program) == "tensor<4xi32>\n[1, 2, 1, 2]\n"
    assert succeed("run", "-", "-i", "0xi32=1", stdin=program) == "tensor<0xi32>\n[]\n"


@pytest.mark.parametrize(
    "check",
    [
        "check.expect_eq_const %x, dense<[1.0, 2.0000002]> : tensor<2xf32>",
        "check.expect_almost_eq_const %x, dense<[1.0, 2.001]> : tensor<2xf32>",
        "check.expect_almost_eq_const %x, dense<[1.0, 0x7FC00000]> : tensor<2xf32>",
        "stablehlo.custom_call @check.expect_close(%x, %y) : (tensor<2xf32>, tensor<2xf32>) -> ()",
    ],
)
def test_check_reports_a_mismatch(check: str) -> None:
    program = f"""func.func @main() {{
      %c = stablehlo.constant dense<[-1.0, -2.0]> : tensor<2xf32>
      %x = stablehlo.negate %c : tensor<2xf32>
      %y = stablehlo.constant dense<[1.0, 2.000001]> : tensor<2xf32>
      {check}
      return
    }}"""
    result = canter("check", "-", stdin=program)
    assert result.returncode == 1
    assert re.fullmatch(r"FAIL <stdin>:5:7: .*1 of 2 elements differ\n.*\n0 passed, 1 failed\n", result.stdout)


def test_dump_reads_back(tmp_path: Path) -> None:
    dumped = succeed("dump", "-", stdin=ADD)
    assert succeed("run", "-", "-i", "2x3xf32=1", "-i", "2x3xf32=2", stdin=dumped).endswith("[3, 3, 3]]\n")
    clamp = ADD.replace("add %a, %b", "clamp %a, %b, %a")
    assert "stablehlo.maximum" in succeed("dump", "-", "--core", stdin=clamp)
    succeed("dump", "-", "--stages", tmp_path, stdin=ADD)
    assert "simplify" in next(tmp_path.glob("*/times.txt")).read_text()


def test_profile_names_the_users_line() -> None:
    program = """func.func @main(%a: tensor<64x64xf32>) -> tensor<64x64xf32> {
      %0 = stablehlo.dot %a, %a : (tensor<64x64xf32>, tensor<64x64xf32>) -> tensor<64x64xf32> loc("model.py":12:3)
      return %0 : tensor<64x64xf32>
    }"""
    header, *rows, summary = succeed("profile", "-", "--runs", 3, stdin=program).splitlines()
    assert header.split() == ["ms", "share", "calls", "GFLOP/s", "GB/s", "step", "source"]
    assert any("model.py:12:3" in row and row.split()[2] == "1" for row in rows)
    assert summary.endswith("over 3 runs")


def test_version_and_usage() -> None:
    assert re.fullmatch(r"canter \d+\.\d+\.\d+\n", succeed("--version"))
    assert canter().returncode == 2
    assert canter("run").returncode == 2


def test_plugin_path_names_the_plugin() -> None:
    assert ctypes.CDLL(succeed("plugin-path").strip()).GetPjrtApi


def test_an_assertion_about_sizes_gives_its_message() -> None:
    program = """func.func @main(%x: tensor<?xf32>) -> tensor<?xf32> {
      %c0 = arith.constant 0 : index
      %c3 = arith.constant 3 : index
      %size = tensor.dim %x, %c0 : tensor<?xf32>
      %fits = arith.cmpi ult, %size, %c3 : index
      cf.assert %fits, "too long"
      %zeros = tensor.empty(%size) : tensor<?xf32>
      %0 = stablehlo.maximum %x, %zeros : tensor<?xf32>
      return %0 : tensor<?xf32>
    }"""
    assert succeed("run", "-", "-i", "2xf32=inf", stdin=program) == "tensor<2xf32>\n[inf, inf]\n"
    assert re.search(":6:7: .*too long", error_of("run", "-", "-i", "3xf32=1", stdin=program))
    misspelt = program.replace("ult", "below")
    assert ":5:7: arith.cmpi: its predicate is unknown" in error_of("run", "-", "-i", "2xf32=1", stdin=misspelt)


def test_shape_operands_may_stand_anywhere() -> None:
    program = """func.func @main(%x: tensor<2xf32>) -> tensor<?xf32> {
      %shape = stablehlo.constant dense<[2]> : tensor<1xi64>
      %0 = stablehlo.custom_call @stablehlo.shape_refinement_operand_wrapper(%x, %shape)
        {indices_of_shape_operands = dense<1> : tensor<1xi64>} : (tensor<2xf32>, tensor<1xi64>) -> tensor<?xf32>
      %1 = stablehlo.custom_call @mhlo.erf(%shape, %0)
        {indices_of_shape_operands = dense<0> : tensor<1xi64>} : (tensor<1xi64>, tensor<?xf32>) -> tensor<?xf32>
      return %1 : tensor<?xf32>
    }"""
    assert succeed("run", "-", "-i", "2xf32=0,-inf", stdin=program) == "tensor<2xf32>\n[0, -1]\n"


def test_the_default_function_is_main_or_the_only_public_one() -> None:
    def program(**visibilities: str) -> str:
        body = "() -> tensor<i32> {{ %0 = stablehlo.constant dense<{}> : tensor<i32> return %0 : tensor<i32> }}\n"
        return "".join(f"func.func {it} @{name}{body.format(i)}" for i, (name, it) in enumerate(visibilities.items()))

    assert succeed("run", "-", stdin=program(helper="private", f="")) == "tensor<i32>\n1\n"
    assert succeed("run", "-", stdin=program(f="", g="", main="")) == "tensor<i32>\n2\n"
    assert "choose one of @f @g with --function" in error_of("run", "-", stdin=program(f="", h="private", g=""))


def test_no_output_is_replaced_if_one_cannot_be_written(tmp_path: Path) -> None:
    twice = "func.func @f(%x: tensor<f32>) -> (tensor<f32>, tensor<f32>) { return %x, %x : tensor<f32>, tensor<f32> }"
    (first := tmp_path / "first.npy").write_text("old")
    assert "cannot write" in error_of("run", "-", "-i", "f32=1", "-o", first, "-o", tmp_path / "no/b.npy", stdin=twice)
    assert first.read_text() == "old"


@pytest.mark.parametrize("limit", ["-v", "-d"])
def test_under_a_memory_limit_many_threads_give_a_result_or_an_error(limit: str) -> None:
    program = Path(__file__).parents[2] / "examples/softmax.mlir"
    script = f"CANTER_THREADS=64 CANTER_CACHE_MB=0 exec canter run {program} --input 2x4xf32=1"
    for megabytes in range(90, 700, 13):
        command = ["bash", "-c", f"ulimit {limit} {megabytes << 10} && {script}"]
        result = subprocess.run(command, capture_output=True, text=True, timeout=600, check=False)
        if result.returncode == 0 or megabytes >= 150:
            assert "0.25, 0.25" in result.stdout, (megabytes, result.stderr)
        else:
            assert result.returncode == 1, (megabytes, result.stderr)
            assert re.match("error: .*memory", result.stderr), (megabytes, result.stderr)
