name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  quick:
    runs-on: ubuntu-latest
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
      - uses: mamba-org/setup-micromamba@v2
        with:
          environment-name: lint
          create-args: --channel conda-forge actionlint
      - run: micromamba run --name lint actionlint
      - run: make lint quick docs

  # Together these do what .ci/run does. tests/test_ci.py checks that.
  backend:
    needs: quick
    name: ${{ matrix.backend }}
    strategy:
      fail-fast: false
      matrix:
        include:
          - backend: cpu
            packages: quilt libopenblas-dev pkg-config wine wine64
            targets: check
            tests: >-
              --ignore=tests/verify/test_processors.py --ignore=tests/verify/test_trace.py
              --ignore=tests/openvino --ignore=tests/verify/test_openvino.py
              --ignore=tests/cuda --ignore=tests/emulator --ignore=tests/vulkan --ignore=tests/standalone
          - backend: processors
            packages: g++-aarch64-linux-gnu qemu-user
            targets: processors
            tests: tests/verify/test_processors.py tests/verify/test_trace.py
          - backend: openvino
            tests: tests/openvino tests/verify/test_openvino.py
          - backend: cuda
            targets: cuda sweep mutants
            tests: tests/cuda tests/emulator
          - backend: vulkan
            packages: mesa-vulkan-drivers vulkan-validationlayers
            targets: vulkan
            tests: tests/vulkan
          - backend: standalone
            packages: mesa-vulkan-drivers
            targets: kernels
            tests: tests/standalone
    runs-on: ubuntu-latest
    timeout-minutes: 45
    env:
      PACKAGES: ${{ matrix.packages }}
      TARGETS: ${{ matrix.targets }}
      TESTS: ${{ matrix.tests }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: mamba-org/setup-micromamba@v2
      # patchkit finds each object by its content, so an old cache is safe to start from.
      - uses: actions/cache@v4
        with:
          path: |
            ~/.cache/patchkit
            ~/.cache/pip
          key: ${{ matrix.backend }}-${{ github.sha }}
          restore-keys: ${{ matrix.backend }}-
      - if: matrix.packages
        run: sudo apt-get update -qq && xargs sudo apt-get install -qq --no-install-recommends <<< "$PACKAGES"
      - if: matrix.targets
        run: xargs make ARGS='--backend cpu --files vec.cpp --faults 1 --harmless 0' <<< "$TARGETS"
      - run: make pytest

  portable:
    needs: quick
    strategy:
      fail-fast: false
      matrix:
        os: [macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: python -m pip install . build cmake ninja pytest unidiff
      - run: python -m pytest tests/portable tests/cmake/test_examples.py

  check:
    needs: quick
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.10"
      - uses: ./
        with:
          registry: patches/whisper.cpp
