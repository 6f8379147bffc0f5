"""Writes the fuzzers' first inputs into FOLDER/READER."""

import io
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import canter
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.interpreters import mlir
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

ROOT = Path(__file__).resolve().parents[2]
SHARED = ROOT.parent / "shared" / "stablehlo-tests"
LARGEST = 4096
HEADER_BYTES = 40
VERSIONS = ["0.9.0", "0.14.0", "1.0.0", stablehlo.get_current_version()]


def programs() -> Iterator[str]:
    files = sorted((ROOT / "tests" / "stablehlo" / "programs").glob("*.mlir"))
    for folder in ["interpret", "verifier", "dynamic"]:
        files += sorted((SHARED / folder).rglob("*.mlir"))
    for file in files:
        yield from file.read_text().split("// -----")


def without_lines(program: str, marker: str) -> str:
    return "\n".join(line for line in program.splitlines() if marker not in line)


def portable_artifacts() -> Iterator[bytes]:
    with mlir.make_ir_context() as context:
        context.attach_diagnostic_handler(lambda _: True)
        for index, program in enumerate(programs()):
            if "expected-error" in program:
                continue
            try:
                module = ir.Module.parse(without_lines(program, "check."))
                yield stablehlo.serialize_portable_artifact(module, VERSIONS[index % len(VERSIONS)])
            except (ir.MLIRError, ValueError):
                continue  # It uses ops that are newer than that version.


def arrays() -> Iterator[bytes]:
    for dtype in ["?", "i1", "<u2", ">i4", "<f2", ">f8", ">c8", "V2"]:
        for version, shape in [((1, 0), (2, 3)), ((2, 0), ()), ((3, 0), (2, 0, 1))]:
            file = io.BytesIO()
            np.lib.format.write_array(file, np.zeros(shape, dtype, order="F"), version)
            yield file.getvalue()


def exported() -> tuple[list[bytes], list[bytes]]:
    """Small .canter files, both whole and as their index alone; and safetensors files."""
    files, weights = [], []
    for function in (lambda x: x + 1, jnp.sort, lambda x: lax.cond(x[0] > 0, jnp.sort, jnp.cumsum, x)):
        exporter = canter.Exporter()
        total = exporter.variable("total", {"a": np.ones(3, np.float32), "b": np.arange(5, dtype=np.int8)})
        exporter.function("f", function, np.ones(3, np.float32))
        lengths = jax.export.symbolic_shape("n, 2", constraints=["n <= 3"])
        exporter.function("h", lambda x: x[::2].reshape(-1), jax.ShapeDtypeStruct(lengths, np.float32))
        exporter.function("g", lambda it=total: setattr(it, "value", jax.tree.map(jnp.flip, it.value)))
        with tempfile.TemporaryDirectory() as folder:
            exporter.save(path := Path(folder) / "seed.canter", cpus="x86-64-v2")
            whole = path.read_bytes()
            canter.load(path).state.save(path)
            weights.append(path.read_bytes())
        files += [whole, whole[HEADER_BYTES:][: int.from_bytes(whole[16:24], "little")]]
    return files, weights


def main() -> None:
    texts = (without_lines(program, "// ").encode() for program in programs())
    files, weights = exported()
    seeds = {"text": texts, "bytecode": portable_artifacts(), "npy": arrays(), "bundle": files, "safetensors": weights}
    for name, inputs in seeds.items():
        folder = Path(sys.argv[1]) / name
        folder.mkdir(parents=True, exist_ok=True)
        for index, data in enumerate(inputs):
            if len(data) <= LARGEST:
                (folder / f"seed-{index}").write_bytes(data)


if __name__ == "__main__":
    main()
