# shellcheck shell=bash
# Fetches Vulkan drivers that are newer than Debian 12's, into the build folder. Sourced by ./dev.

# Runs a command on Mesa 26's lavapipe, which has cooperative matrices, under a validation layer that knows them.
with_newest_lavapipe() {
  local prefix=${root:?}/build/lavapipe
  if ! command -v micromamba >/dev/null || [[ $(uname -m) != x86_64 ]]; then
    echo "dev: skipping the tests of cooperative matrices on a driver, which need micromamba and x86-64" >&2
    return
  fi
  if [[ ! -d $prefix/share/vulkan ]]; then
    micromamba create --yes --quiet --prefix "$prefix" --channel conda-forge \
      'mesa-lavapipe>=26' spirv-tools vulkan-validation-layers >&2
  fi
  VK_ICD_FILENAMES=$(echo "$prefix"/share/vulkan/icd.d/lvp_icd*.json) VK_LAYER_PATH=$prefix/share/vulkan/explicit_layer.d \
    LD_LIBRARY_PATH=$prefix/lib PATH=$prefix/bin:$PATH TEST_VULKAN_MATRICES=1 "$@"
}

# Unpacks AMD's and Intel's drivers, and stand-ins for their kernel drivers, into a folder.
fetch_gpu_compilers() {
  local folder=$1 lab=${root:?}/../shared/gpu-lab
  [[ -d $lab ]] || die "gpu-stats needs ../shared, for its workloads and its stand-in for Intel's kernel driver"
  [[ ! -d $folder/mesa ]] || return 0
  [[ -n $(debian_archive) ]] || die "gpu-stats needs Debian 12, whose backports have the drivers"
  mkdir -p "$folder"
  "$CC" -shared -fPIC "$lab/intel_mock.c" -o "$folder/intel_mock.so"
  SUITE=bookworm-backports unpack_packages "$folder/mesa" amd64 mesa-vulkan-drivers mesa-drm-shim libdrm2 libdrm-amdgpu1
}
