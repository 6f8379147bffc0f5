"""Has AMD's and Intel's real compilers compile the yardstick's shaders, with no GPU, and prints what they make of them.

`./dev gpu-stats` sets the drivers up and runs this. It fails if any shader spills registers.
"""

import argparse
import importlib
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BUILT = ROOT / "build" / "release"
FOLDER = ROOT / "build" / "gpu-stats"
LIBRARIES = FOLDER / "mesa" / "usr" / "lib" / "x86_64-linux-gnu"
YARDSTICK = ROOT.parent / "shared" / "yardstick"


@dataclass
class Driver:
    """Mesa's driver for a GPU, over a stand-in for the kernel's, and its names for the statistics."""

    environment: dict[str, str]
    registers: str
    instructions: str
    cycles: str
    spills: tuple[str, ...]


def _mesa(name: str, stand_in: Path, **settings: str) -> dict[str, str]:
    manifest = FOLDER / "mesa" / "usr" / "share" / "vulkan" / "icd.d" / f"{name}_icd.json"
    return {
        "VK_ICD_FILENAMES": str(manifest),
        "LD_LIBRARY_PATH": str(LIBRARIES),
        "LD_PRELOAD": str(stand_in),
    } | settings


def _amd(chip: str) -> Driver:
    environment = _mesa("radeon", LIBRARIES / "libamdgpu_noop_drm_shim.so", AMDGPU_GPU_ID=chip)
    return Driver(environment, "VGPRs", "Instructions", "Inverse Throughput", ("Spilled VGPRs", "Scratch size"))


def _intel(**settings: str) -> Driver:
    environment = _mesa("intel", FOLDER / "intel_mock.so", **settings)
    return Driver(environment, "Max live registers", "Instruction Count", "Cycle Count", ("Spill Count",))


DRIVERS = {
    "rdna2": _amd("navi21"),
    "rdna3": _amd("navi31"),
    "arc": _intel(FAKE_ID="56a0", FAKE_VRAM="1"),
    "xe": _intel(FAKE_ID="9a49"),
    "xe2": _intel(FAKE_ID="64a0"),
}


def workload_sources(names: list[str]) -> list[Path]:
    """The workloads as StableHLO. Making their arguments takes long, so the files are kept."""
    os.environ["JAX_PLATFORMS"] = "canter_vulkan,cpu"
    sys.path.insert(0, str(YARDSTICK))
    import jax

    for suite in ("large", "networks", "numerics"):
        importlib.import_module(suite)
    workloads = importlib.import_module("case").SUITE
    sources = []
    for name in names or workloads:
        path = Path(name) if name.endswith(".mlir") else FOLDER / f"{name}.mlir"
        if not path.exists():
            with jax.default_device(jax.devices("cpu")[0]):
                case = workloads[name]()
            shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), case.args)
            path.write_text(jax.jit(case.fn, donate_argnums=(0,) if case.carry else ()).lower(*shapes).as_text())
        sources.append(path)
    return sources


def compile_shaders(source: Path, gpu: str) -> list[Path]:
    dump = FOLDER / gpu / source.stem
    shutil.rmtree(dump, ignore_errors=True)
    dump.mkdir(parents=True)
    command: list[str | Path] = [
        BUILT / "bin" / "canter",
        "compile",
        source,
        "--target=vulkan",
        f"--gpu={gpu}",
        "-o",
        dump / "program",
    ]
    subprocess.run(command, env=os.environ | {"CANTER_DUMP": str(dump)}, check=True)
    # The portable variant comes first, and has a folder of its own.
    return sorted(max((path for path in dump.iterdir() if path.is_dir()), key=os.path.getmtime).glob("*.spv"))


def statistics_of(shaders: list[Path], driver: Driver) -> dict[str, dict[str, int]]:
    command = [BUILT / "tests" / "vulkan" / "shader_stats", *shaders]
    run = subprocess.run(command, env=os.environ | driver.environment, capture_output=True, text=True, check=False)
    if run.returncode != 0:
        sys.exit(f"the driver failed on a shader in {shaders[0].parent}: {run.stderr}")
    rows = (line.split("\t") for line in run.stdout.splitlines())
    pairs = {Path(path).stem: (field.split("=") for field in fields) for path, *fields in rows}
    return {shader: {name: int(value) for name, value in fields} for shader, fields in pairs.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help="the yardstick's names, or .mlir files (default: all)")
    parser.add_argument("--gpu", default="rdna2,rdna3,arc,xe2", help=f"some of {','.join(DRIVERS)}")
    parser.add_argument("--all", action="store_true", help="list every shader, and not only each workload's longest")
    options = parser.parse_args()

    print(f"{'GPU':6}{'workload':24}{'shader':32}{'registers':>10}{'spills':>8}{'instructions':>14}{'cycles':>10}")
    shaders = spilling = 0
    for source in workload_sources(options.workloads):
        for gpu in options.gpu.split(","):
            driver = DRIVERS[gpu]
            statistics = statistics_of(compile_shaders(source, gpu), driver)
            longest = max(figures[driver.instructions] for figures in statistics.values())
            for shader, figures in statistics.items():
                spills = max(figures[name] for name in driver.spills)
                shaders += 1
                spilling += spills > 0
                if options.all or spills > 0 or figures[driver.instructions] == longest:
                    print(
                        f"{gpu:6}{source.stem:24}{shader:32}{figures[driver.registers]:10}{spills:8}"
                        f"{figures[driver.instructions]:14}{figures[driver.cycles]:10}",
                        flush=True,
                    )
    print(f"{spilling} of {shaders} shaders spill")
    sys.exit(spilling > 0)


if __name__ == "__main__":
    main()
