name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  checks:
    name: Python ${{ matrix.python }}, torch ${{ matrix.torch }}
    runs-on: ubuntu-latest
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        include:
          - { python: "3.11", torch: locked }
          - { python: "3.13", torch: locked }
          - { python: "3.11", torch: "2.11.0" } # the oldest that lgan supports
    env:
      PIP_NO_CACHE_DIR: "1" # a second copy of the CUDA wheels would strain the runner's disk
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: make setup
      - if: matrix.torch != 'locked'
        run: .venv/bin/python -m pip install "torch==${{ matrix.torch }}"
      - run: .ci/run
