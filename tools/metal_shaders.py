"""Converts the yardstick's shaders for an Apple GPU to Metal with spirv-cross, as MoltenVK does.

`./dev test-wheel macos_arm64` runs this, with spirv-cross's command as the arguments. It fails if a shader does not
convert, or has f64 or an unoptimised function.
"""

import subprocess
import sys

from gpu_stats import FOLDER, compile_shaders, workload_sources


def main() -> None:
    FOLDER.mkdir(exist_ok=True)
    shaders = [shader for source in workload_sources([]) for shader in compile_shaders(source, "apple")]
    faults = 0
    for shader in shaders:
        command = [*sys.argv[1:], "--msl", "--msl-version", "30000", str(shader)]
        metal = subprocess.run(command, capture_output=True, text=True, check=False)
        unwanted = [word for word in ("double", "spvFAdd", "spvFSub", "spvFMul") if word in metal.stdout]
        if metal.returncode != 0 or unwanted:
            print(f"{shader}: {metal.stderr.strip() or ', '.join(unwanted)}")
            faults += 1
    print(f"{len(shaders) - faults} of {len(shaders)} shaders convert to Metal")
    sys.exit(faults > 0)


if __name__ == "__main__":
    main()
