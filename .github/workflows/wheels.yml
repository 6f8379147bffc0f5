# Builds the four wheels as `./dev wheel --platform` does anywhere, and tests each on its own system.
name: Wheels

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    runs-on: ubuntu-24.04
    container: debian:12
    strategy:
      fail-fast: false
      matrix:
        platform: [manylinux_x86_64, manylinux_aarch64, windows, macos_arm64]
    steps:
      - run: apt-get update && apt-get install --yes --no-install-recommends bzip2 ca-certificates git
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: ./dev wheel --platform ${{ matrix.platform }}
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.platform }}
          path: dist/${{ matrix.platform }}/*.whl
          if-no-files-found: error

  test:
    needs: build
    runs-on: ${{ matrix.system }}
    strategy:
      fail-fast: false
      matrix:
        include:
          - platform: manylinux_x86_64
            system: ubuntu-22.04
            get-vulkan: sudo apt-get update && sudo apt-get install --yes libvulkan1 mesa-vulkan-drivers
          - platform: manylinux_aarch64
            system: ubuntu-24.04-arm
            get-vulkan: sudo apt-get update && sudo apt-get install --yes libvulkan1 mesa-vulkan-drivers
          - platform: windows
            system: windows-2025
          - platform: macos_arm64
            system: macos-15
            get-vulkan: brew install molten-vk
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - uses: actions/download-artifact@v4
        with:
          name: ${{ matrix.platform }}
          path: dist
      - if: matrix.get-vulkan
        run: ${{ matrix.get-vulkan }}
      - run: python -m pip install dist/*.whl jax==0.10.2 pytest
      - run: python -m pytest tests/wheel
