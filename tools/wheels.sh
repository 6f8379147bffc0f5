# shellcheck shell=bash
# Builds the wheels of other systems, on Debian 12 for x86-64. Sourced by ./dev. cmake/platforms/ has the toolchains.

platforms=${root:?}/build/platforms

link_portable_headers() {
  mkdir -p "$platforms/include"
  ln -sf /usr/include/{CLI,fmt,nlohmann,protozero,spirv,vk_video,volk.c,volk.h,vulkan,xxhash.h} "$platforms/include"
}

fetch_zig() {
  install_group cross
  link_portable_headers
  ln -sfn "$("${venv:?}/bin/python" -c 'import ziglang; print(ziglang.__path__[0])')" "$platforms/zig"
}

fetch_sysroots() {
  [[ ! -d $platforms/sysroots/conda-meta ]] || return 0
  command -v micromamba >/dev/null || die "the manylinux wheels need micromamba, for conda-forge's glibc 2.28"
  micromamba create --yes --quiet --prefix "$platforms/sysroots" --channel conda-forge \
    sysroot_linux-{64,aarch64}=2.28 lib{stdcxx,gcc}-devel_linux-{64,aarch64}=14 >&2
}

fetch_linux() {
  link_portable_headers
  fetch_sysroots
  unpack_packages "$platforms/packages-$1" "$2" "llvm-${llvm:?}-dev" zlib1g-dev libzstd-dev
}

build_platform_wheel() {
  local name=$1 tag
  case $name in
    manylinux_x86_64) tag=manylinux_2_28_x86_64; fetch_linux x86_64 amd64 ;;
    manylinux_aarch64) tag=manylinux_2_28_aarch64; fetch_linux aarch64 arm64 ;;
    windows) tag=win_amd64; fetch_zig ;;
    macos_arm64) tag=macosx_13_0_arm64; fetch_zig ;;
    *) die "there is no platform '$name'; there are manylinux_x86_64, manylinux_aarch64, windows and macos_arm64" ;;
  esac
  install_group wheels
  local folder=$root/dist/$name settings=()
  # Zig has a linker and a cache of its own.
  [[ $name == manylinux* ]] || settings=(-u LDFLAGS -u CMAKE_CXX_COMPILER_LAUNCHER)
  rm -rf "$folder"
  env "${settings[@]}" "$venv/bin/pip" wheel --quiet --no-build-isolation --no-deps --wheel-dir "$folder" "$root" \
    -Cbuild-dir="$platforms/$name" -Ccmake.args=--toolchain="$root/cmake/platforms/$name.cmake" -Cinstall.strip=false
  "$venv/bin/python" -m wheel tags --remove --platform-tag "$tag" "$folder"/canter-*.whl >/dev/null
  if [[ $name == manylinux* ]]; then
    "$venv/bin/auditwheel" show "$folder"/canter-*.whl | tr '\n' ' ' |
      grep -Eq 'consistent with the following platform tag: +"manylinux_2_(17|2[0-8])_' ||
      die "auditwheel finds that the wheel needs more than $tag has"
  fi
  ls -l "$folder"/canter-*.whl
}

# check_system TARGET OWN_FOLDER SHARED_SOURCE... compiles a system's part of src/support/os/, and lints its own folder.
check_system() {
  local own=("$2"/*.cpp) source headers
  local flags=(-target "$1" -std=c++20 -Wall -Wextra -Werror -Wno-missing-field-initializers -Wno-sign-compare
    -I"$root/src" -isystem "$platforms/include")
  for source in "${own[@]}" "${@:3}"; do
    "$platforms/zig/zig" c++ "${flags[@]}" -g0 -c "$source" -o "$platforms/check.o"
  done
  # Zig passes Clang the system's headers, and the settings of libc++.
  mapfile -t headers < <("$platforms/zig/zig" c++ -target "$1" -### -c "${own[0]}" -o "$platforms/check.o" 2>&1 |
    grep -Eo '"-(isystem|D)" "[^"]*"' | sed -E 's/"(.*)" "(.*)"/\1\2/' || true)
  printf '%s\n' "${own[@]}" |
    xargs -P "$(nproc)" -I{} "clang-tidy-$llvm" --quiet {} -- "${flags[@]}" -nostdinc "${headers[@]}"
}

# Linux's part is in every build.
check_systems() {
  local os=$root/src/support/os
  install_packages "clang-tidy-$llvm"
  fetch_zig
  check_system x86_64-windows-gnu "$os/windows" "$os"/*.cpp
  check_system aarch64-macos.13.0 "$os/macos" "$os"/*.cpp "$os"/posix/*.cpp
  echo "dev: src/support/os/ compiles for Windows and macOS"
}

lint_workflow() {
  local prefix=$platforms/actionlint
  if ! command -v micromamba >/dev/null; then
    echo "dev: skipping actionlint, which needs micromamba" >&2
    return
  fi
  [[ -d $prefix/bin ]] || micromamba create --yes --quiet --prefix "$prefix" --channel conda-forge actionlint >&2
  "$prefix/bin/actionlint" "$root"/.github/workflows/*.yml
}
