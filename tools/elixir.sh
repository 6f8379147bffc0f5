# shellcheck shell=bash
# Builds and tests the package in elixir/. Sourced by ./dev.

# Puts Elixir 1.18 or later on the PATH, from conda-forge if the system has none. Fails if there is none to be had.
find_elixir() {
  local prefix=${root:?}/build/elixir
  if ! elixir --eval 'true = Version.match?(System.version(), ">= 1.18.0")' 2>/dev/null; then
    if [[ ! -x $prefix/bin/mix ]]; then
      command -v micromamba >/dev/null || return 1
      micromamba create --yes --quiet --prefix "$prefix" --channel conda-forge 'elixir>=1.18' erlang >&2 ||
        die "micromamba could not install Elixir"
    fi
    PATH=$prefix/bin:$PATH
  fi
  export LANG=C.UTF-8 MIX_ENV=test MIX_HOME=$root/build/mix/home MIX_DEPS_PATH=$root/build/mix/deps
  export CANTER_LIBRARY=${build:?}/libcanter.so CANTER_CACHE_DIR=$build/test-cache
}

# Succeeds if Nx is on ERL_LIBS, or Hex gives it.
find_nx() {
  elixir --eval 'true = Code.ensure_loaded?(Nx)' 2>/dev/null ||
    { timeout 60 mix local.hex --force --if-missing && timeout 120 mix deps.get; } >/dev/null 2>&1
}

test_elixir() {
  if ! find_elixir; then
    echo "dev: skipping the Elixir package, which needs Elixir 1.18 or later, or micromamba to fetch it" >&2
    return
  fi
  cmake --build "$build" --target test_layer >&2
  cd "$root/elixir" || return
  export MIX_BUILD_ROOT=$root/build/mix/with-nx
  if ! find_nx; then
    echo "dev: skipping elixir/lib and elixir/test/nx, which need Nx 0.13, on ERL_LIBS or from Hex" >&2
    export CANTER_WITHOUT_NX=1 MIX_BUILD_ROOT=$root/build/mix/without-nx
  fi
  mix format --check-formatted
  mix compile --warnings-as-errors
  mix test "$@"
}

nx_tests() {
  (($# > 0)) || die "nx-tests needs the folder of a checkout of Nx"
  local checkout
  checkout=$(realpath "$1")
  find_elixir || die "nx-tests needs Elixir 1.18 or later, or micromamba to fetch it"
  cd "$root/elixir" || return
  export MIX_BUILD_ROOT=$root/build/mix/with-nx
  find_nx || die "nx-tests needs Nx 0.13, on ERL_LIBS or from Hex"
  mix run test/nx/support/nx_suite.exs "$checkout" "${@:2}"
}
