# shellcheck shell=bash
# Tries each wheel of tools/wheels.sh as far as Debian 12 for x86-64 can. Sourced by ./dev.

trial=${platforms:?}/trial
softmax=("${root:?}/examples/softmax.mlir" --input '2x4xf32=3')

# install_wheel FOLDER PYTHON_VERSION PLATFORM PACKAGE... installs for another system's Python.
install_wheel() {
  "${venv:?}/bin/pip" install --quiet --no-compile --upgrade --target "$1" --python-version "$2" --only-binary :all: \
    --platform "$3" --platform "${3/_2_28/_2_27}" --platform "${3/_2_28/2014}" "${@:4}"
}

# Debian 11 has glibc 2.31, and a Python that is too old, so conda-forge's is put into it.
test_in_debian_11() {
  local tree=$trial/debian-11
  (($(stat --format=%s "$1") < 30000000)) || die "$1 is not under 30 MB"
  ((EUID == 0)) || die "this test changes its root folder, so it needs root"
  install_packages debootstrap
  [[ -x $tree/usr/bin/ldd ]] || debootstrap --variant=minbase bullseye "$tree" "$(debian_archive)" >/dev/null
  [[ -d $tree/python ]] || micromamba create --yes --quiet --prefix "$tree/python" --channel conda-forge python=3.12
  install_wheel "$tree/packages" 3.12 manylinux_2_28_x86_64 "$1" jax==0.10.2 pytest
  mkdir -p "$tree/canter"
  cp -r "$root"/{examples,tests} "$tree/canter"
  chroot "$tree" ldd --version | sed -n 1p
  PYTHONPATH=/packages LANG=C.UTF-8 chroot "$tree" /python/bin/python -m pytest -ra /canter/tests/wheel
}

test_under_qemu() {
  local folder=$trial/aarch64 cpu
  install_packages qemu-user g++-aarch64-linux-gnu
  "$venv/bin/python" -m zipfile --extract "$1" "$folder"
  aarch64-linux-gnu-gcc "$root/cmake/command.c" -L"$folder/canter" -lcanter -Wl,-rpath,"$folder/canter" -o "$folder/command"
  for cpu in cortex-a53 max; do
    local emulated=(qemu-aarch64 -cpu "$cpu" -L /usr/aarch64-linux-gnu "$folder/command")
    "${emulated[@]}" compile "${softmax[0]}" -o "$folder/softmax.canter"
    "${emulated[@]}" run "$folder/softmax.canter" "${softmax[@]:1}" | grep -F 0.25
    check_testdata 40 "${emulated[@]}" check
  done
}

# check_testdata COUNT COMMAND... gives the command an even sample of StableHLO's testdata.
check_testdata() {
  local folder=$root/../shared/stablehlo-tests/testdata files
  [[ -d $folder ]] || { echo "dev: skipping StableHLO's testdata, which is in ../shared" >&2; return; }
  cd "$folder" || return
  mapfile -t files < <(printf '%s\n' *.mlir | awk -v count="$1" \
    '{ names[NR] = $0 } END { for (i = 0; i < count; ++i) print names[1 + int(i * NR / count)] }')
  "${@:2}" "${files[@]}" </dev/null | tr -d '\r'
}

# Wine reaches the machine's Vulkan driver through an X server. Its desktop inherits the pipes of the first program that
# needs it and never closes them, so that program is Notepad. Python needs pipes, and brings Windows' own C runtime.
in_wine() {
  # shellcheck disable=SC2016
  local script='wine notepad >/dev/null 2>&1 & sleep 5; wine "$@"; status=$?; wineserver --kill; exit $status'
  export WINEPREFIX=$trial/wine WINEDEBUG=-all LANG=C.UTF-8
  export WINEDLLOVERRIDES='ucrtbase,msvcp140,vcruntime140,vcruntime140_1=n,b;winedbg.exe,mscoree,mshtml=d'
  [[ -d $WINEPREFIX ]] || wineboot --init >/dev/null 2>&1
  true | xvfb-run --auto-servernum sh -c "$script" - "$@" 2>&1 | cat
}

# The files that fail, and the counts.
vulkan_verdicts() {
  (check_testdata 200 "$@" check --device vulkan || true) | grep -Eo '^FAIL [^:]*|^[0-9]+ passed.*'
}

test_under_wine() {
  local python=$trial/windows-python
  local package=$python/Lib/site-packages/canter
  install_packages wine wine64 xvfb xauth
  [[ -d $python ]] || micromamba create --yes --quiet --prefix "$python" --platform win-64 --channel conda-forge python=3.12
  rm -f "$python/DLLs/_wmi.pyd"  # Wine 8 aborts in it, and Python does without.
  install_wheel "$python/Lib/site-packages" 3.12 win_amd64 "$1" jax==0.10.2 pytest colorama
  (cd "$root/tests/wheel" && TEST_VULKAN=1 in_wine "$python/python.exe" -m pytest -ra -p no:cacheprovider .)

  local source
  for source in cmake/command.c examples/c/generate.c; do
    "$platforms/zig/zig" cc -target x86_64-windows-gnu -O2 -s -I"$package/include" "$root/$source" \
      "$package/libcanter.dll.a" -o "$package/$(basename "$source" .c).exe"
  done
  vulkan_verdicts in_wine "$package/command.exe" | tee "$trial/windows.txt"
  vulkan_verdicts "${build:?}/bin/canter" | diff - "$trial/windows.txt"

  "$venv/bin/python" "$root/examples/export_gpt2.py" "$trial/gpt2.canter"
  cd "$trial" || return
  "$CC" -I"$root/include" "$root/examples/c/generate.c" "$build/libcanter_runtime.so" -o generate
  in_wine "$package/generate.exe" gpt2.canter 20 36235 39141 373 | tr -d '\r' | tee windows.txt
  LD_LIBRARY_PATH=$build ./generate gpt2.canter 20 36235 39141 373 | diff - windows.txt
}

# Nothing here runs it.
inspect_for_macos() {
  local library=$trial/macos/canter/libcanter.dylib
  "$venv/bin/python" -m zipfile --extract "$1" "$trial/macos"
  if "llvm-nm-${llvm:?}" --undefined-only -m "$library" | grep -v '(from libSystem)$'; then
    die "the symbols above are not the system's"
  fi
  "llvm-nm-$llvm" --defined-only --extern-only "$library" | grep -w _GetPjrtApi
  # Debian 12's spirv-cross refuses atomic operations through a device address.
  local tree=$trial/spirv-cross
  local libraries=$tree/usr/lib/x86_64-linux-gnu
  SUITE=trixie unpack_packages "$tree" amd64 spirv-cross libc6 libstdc++6 libgcc-s1
  "$venv/bin/python" "$root/tools/metal_shaders.py" \
    "$libraries/ld-linux-x86-64.so.2" --library-path "$libraries" "$tree/usr/bin/spirv-cross"
}

test_platform_wheel() {
  local wheel
  wheel=$(compgen -G "$root/dist/$1/canter-*.whl") || die "first run ./dev wheel --platform $1"
  mkdir -p "$trial"
  case $1 in
    manylinux_x86_64) test_in_debian_11 "$wheel" ;;
    manylinux_aarch64) test_under_qemu "$wheel" ;;
    windows) test_under_wine "$wheel" ;;
    macos_arm64) inspect_for_macos "$wheel" ;;
  esac
}
