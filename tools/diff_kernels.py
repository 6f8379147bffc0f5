"""Lists the kernels whose code differs between two versions of Canter, for some StableHLO files."""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def build(commit: str) -> Path:
    """The command of that commit, which is kept under build/ for the next time."""
    name = subprocess.check_output(["git", "rev-parse", "--verify", f"{commit}^{{commit}}"], cwd=ROOT, text=True)
    source = ROOT / "build" / "commits" / name.strip()
    source.mkdir(parents=True, exist_ok=True)
    archive = subprocess.check_output(["git", "archive", name.strip()], cwd=ROOT)
    subprocess.run(["tar", "-x", "-C", source], input=archive, check=True)
    folder = source / "build" / "release"
    settings = ["-DCMAKE_BUILD_TYPE=Release", "-DCMAKE_CXX_FLAGS_RELEASE=-O2 -DNDEBUG", "-DCANTER_TESTS=OFF"]
    environment = os.environ | {"CCACHE_BASEDIR": str(source)}
    for arguments in (["-S", source, "-B", folder, *settings], ["--build", folder, "--target", "canter_command"]):
        subprocess.run(["cmake", *map(str, arguments)], env=environment, stdout=sys.stderr, check=True)
    return folder / "bin" / "canter"


def kernels(command: Path, file: Path, device: str) -> dict[bytes, str]:
    """The name of each piece of machine code or SPIR-V that the file compiles to."""
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([command, "dump", file, "--stages", folder, "--device", device], check=True)
        return {path.read_bytes(): path.stem for path in Path(folder).glob("*/*") if path.suffix in (".bin", ".spv")}


def main() -> int:
    parser = argparse.ArgumentParser("./dev diff-kernels", description=__doc__)
    parser.add_argument("versions", nargs=2, metavar="VERSION", help="a commit, or the path of a `canter` command")
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE")
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    commands = [Path(it).resolve() if Path(it).is_file() else build(it) for it in options.versions]

    differing = 0
    for file in options.files:
        old, new = (kernels(command, file, options.device) for command in commands)
        changes = sorted(f"- {old[code]}" for code in old.keys() - new.keys())
        changes += sorted(f"+ {new[code]}" for code in new.keys() - old.keys())
        if changes:
            differing += 1
            print(f"{file}, {len(old)} kernels then and {len(new)} now:", *changes, sep="\n  ")
    print(f"{differing} of {len(options.files)} programs differ")
    return int(differing > 0)


if __name__ == "__main__":
    sys.exit(main())
