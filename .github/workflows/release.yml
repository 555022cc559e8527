# Builds and tests a wheel for each platform, and the source archive. A tag also publishes them.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

env:
  # The tests read and write their own files in Python's default encoding.
  PYTHONUTF8: "1"

jobs:
  version:
    if: startsWith(github.ref, 'refs/tags/')
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
      - name: The tag names the version
        run: grep -qxF "version = \"${GITHUB_REF_NAME#v}\"" pyproject.toml

  wheels:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, macos-15-intel, windows-2025]
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - uses: PyO3/maturin-action@v1
        with:
          args: --release --out dist
          manylinux: "2_28"
      - name: Test the wheel
        shell: bash
        run: |
          python -m pip install --upgrade "pip>=25.1"
          python -m pip install dist/*.whl --group test
          # So that the tests import what was installed.
          rm -r polars_eval
          python -m pytest -q -n auto --dist loadgroup --ignore tests/test_project.py
      - uses: actions/upload-artifact@v4
        with:
          name: wheel-${{ matrix.os }}
          path: dist

  source:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
      - uses: PyO3/maturin-action@v1
        with:
          command: sdist
          args: --out dist
      - uses: actions/upload-artifact@v4
        with:
          name: source
          path: dist

  publish:
    if: startsWith(github.ref, 'refs/tags/')
    needs: [version, wheels, source]
    runs-on: ubuntu-24.04
    environment: pypi
    permissions:
      id-token: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          path: dist
          merge-multiple: true
      - uses: pypa/gh-action-pypi-publish@release/v1
