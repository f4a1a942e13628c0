name: Tests

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  linux:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: make test

  # tests/platforms.py leaves out the tests that need Linux.
  portable:
    strategy:
      fail-fast: false
      matrix:
        # macos-latest has Apple's processor. llvmlite has no wheel for Intel Macs.
        system: [windows-latest, macos-latest]
    runs-on: ${{ matrix.system }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - run: python -m pip install --editable . --requirement requirements/portable.txt
      - run: python -m poolkit
      - run: python -m pytest -n 2
