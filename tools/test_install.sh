#!/usr/bin/env bash
# Installs the wheel in dist/, and then the repository's HEAD by its git URL, each in a new environment outside the
# checkout, and uses them as a user would.
set -euo pipefail

root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
export CANTER_CACHE_DIR=$work/cache

try() {
  rm -rf env
  "${PYTHON:-python3}" -m venv env
  env/bin/pip install --quiet --no-compile --disable-pip-version-check "$1"
  env/bin/canter --version
  env -u JAX_PLATFORMS env/bin/python -c 'import jax; assert jax.default_backend() != "canter"'
  JAX_PLATFORMS=canter env/bin/python - <<'END'
import jax
import numpy as np

result = jax.jit(lambda x: (x @ x).sum())(np.eye(3, dtype=np.float32) * 2)
assert result.device.platform == "canter" and result == 12, result
END
  echo "works: $1"
}

wheel=$(echo "$root"/dist/canter-*-py3-none-*.whl)
if (($(stat --format=%s "$wheel") >= 30000000)); then
  echo "$wheel is not under 30 MB" >&2
  exit 1
fi
try "${wheel}[jax]"
if ldd env/lib/*/site-packages/canter/libcanter.so | grep -Ev 'linux-vdso|/ld-linux|lib[cm]\.so'; then
  echo "the wheel needs the libraries above, and should need only the C library" >&2
  exit 1
fi
# pip clones into TMPDIR; naming it as the base lets the compiler cache serve this build. Old pips need the host.
TMPDIR=$work CCACHE_BASEDIR=$work try "canter[jax] @ git+file://localhost$root"
