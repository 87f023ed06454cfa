name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  checks:
    name: Python ${{ matrix.python }}
    runs-on: ubuntu-latest
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.13"]
    env:
      PIP_NO_CACHE_DIR: "1" # a second copy of the CUDA wheels would strain the runner's disk
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: .ci/run

  lowest:
    name: Lowest declared versions
    runs-on: ubuntu-latest
    timeout-minutes: 45
    env:
      UV_NO_CACHE: "1"
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: python -m pip install uv && uv venv
      - run: uv pip install --resolution lowest-direct --requirements pyproject.toml
      # The test tools declare no bounds. uv keeps what is installed, wherever it fits.
      - run: uv pip install --editable ".[dev]"
      - run: .venv/bin/pytest -n auto --dist worksteal

  systems:
    name: ${{ matrix.os }}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        include:
          - os: macos-latest
          - os: windows-latest
            # These send POSIX signals, or fork.
            skipped: >-
              --ignore tests/distributed --ignore tests/callbacks/test_checkpoints.py
              --deselect tests/cli/test_resuming.py::test_a_stopped_run_ends_as_an_unbroken_one
    defaults:
      run:
        shell: bash
    steps:
      - run: git config --global core.autocrlf false # Some tests compare stored files' bytes.
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: python -m pip install --requirement requirements.lock
      - run: python -m pip install --no-deps --editable .
      - run: python -m pytest -n auto --dist worksteal ${{ matrix.skipped }}
