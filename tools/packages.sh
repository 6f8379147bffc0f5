# shellcheck shell=bash
# Finds and installs what a build needs on Debian and Ubuntu. Sourced by ./dev.

die() {
  echo "dev: $*" >&2
  exit 1
}

is_installed() {
  [[ $(dpkg-query --show --showformat='${db:Status-Status}' "$1" 2>/dev/null) == installed ]]
}

apt_get() {
  local sudo=()
  ((EUID == 0)) || sudo=(sudo)
  "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get --yes --quiet=2 "$@" >&2
}

install_packages() {
  local missing=() package
  for package; do
    is_installed "$package" || missing+=("$package")
  done
  ((${#missing[@]} > 0)) || return 0
  echo "dev: installing ${missing[*]}" >&2
  apt_get update
  apt_get install --no-install-recommends "${missing[@]}"
}

# Where Debian 12's packages come from; nothing on another system.
debian_archive() {
  # shellcheck disable=SC2016
  apt-get indextargets --no-release-info --format '$(REPO_URI)' 'Release: bookworm' | sed -n 1p
}

# unpack_packages FOLDER ARCHITECTURE PACKAGE... unpacks Debian's packages, and installs nothing. They are from the
# release that SUITE names, or else from this machine's.
unpack_packages() {
  local folder=$1 architecture=$2 package
  [[ ! -d $folder ]] || return 0
  local draft=$folder.draft
  mkdir -p "$draft/lists/partial"
  local options=(--quiet=2 -o "APT::Architecture=$architecture" -o "APT::Architectures=$architecture"
    -o "Dir::State::Lists=$draft/lists" -o Dir::State::status=/dev/null -o Dir::Cache::pkgcache=
    -o Dir::Cache::srcpkgcache= -o "APT::Sandbox::User=$(id -un)")
  if [[ -n ${SUITE:-} ]]; then
    echo "deb $(debian_archive) $SUITE main" >"$draft/sources.list"
    options+=(-o "Dir::Etc::SourceList=$draft/sources.list" -o Dir::Etc::SourceParts=-)
  fi
  apt-get "${options[@]}" update >&2
  (cd "$draft" && apt-get "${options[@]}" download "${@:3}") >&2
  for package in "$draft"/*.deb; do
    dpkg --extract "$package" "$draft/tree"
  done
  mv "$draft/tree" "$folder"
  rm -r "$draft"
}

# The newest supported LLVM that is installed or, failing that, that can be.
llvm_version() {
  local version
  for version in 22 21 20 19; do
    if is_installed "llvm-$version-dev"; then
      echo "$version"
      return
    fi
  done
  apt_get update
  for version in 22 21 20 19; do
    if apt-cache show "llvm-$version-dev" 2>/dev/null | grep '^Version' >/dev/null; then
      echo "$version"
      return
    fi
  done
  die "this system offers none of LLVM 19 to 22; add the repository from https://apt.llvm.org"
}

install_build_packages() {
  command -v dpkg-query >/dev/null || die "./dev needs Debian or Ubuntu; elsewhere, see docs/development.md"
  local version
  version=$(llvm_version)
  install_packages "llvm-$version-dev" "clang-$version" "lld-$version" g++ cmake ninja-build ccache git python3-venv \
    libfmt-dev libcli11-dev nlohmann-json3-dev libprotozero-dev libxxhash-dev libgtest-dev zlib1g-dev libzstd-dev \
    libvulkan-dev libvulkan-volk-dev spirv-headers mesa-vulkan-drivers vulkan-validationlayers spirv-tools libgloo-dev
}

# Prints the path of a Python 3.MINOR or later. If the system has none, micromamba fetches one where it is installed.
find_python() {
  local fetched=${root:?}/build/python-3.$1 python
  for python in python3 python3.{14,13,12,11} "$HOME"/.pyenv/versions/3.1*/bin/python3 "$fetched/bin/python3"; do
    if "$python" -c "import ensurepip, sys; sys.exit(sys.version_info < (3, $1))" 2>/dev/null; then
      command -v "$python"
      return
    fi
  done
  command -v micromamba >/dev/null || die "Python 3.$1 or later is needed; install it, or install micromamba"
  micromamba create --yes --quiet --prefix "$fetched" --channel conda-forge "python=3.$1" >&2
  echo "$fetched/bin/python3"
}
