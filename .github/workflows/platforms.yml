name: Platforms
on: [push, pull_request, workflow_dispatch]
permissions:
  contents: read
env:
  ORT_DISABLE_TELEMETRY: "1"
defaults:
  run:
    shell: bash

jobs:
  runtime:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, windows-2025]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: astral-sh/setup-uv@v6
        with:
          python-version: "3.12"
          activate-environment: true
      - run: uv pip install --editable . --group runtime-tests
      - run: odet-edge bench
      - if: ${{ !cancelled() }}
        run: >-
          pytest tests/edge
          --ignore tests/edge/test_geometry.py
          --ignore tests/edge/test_report.py

  published-checkpoints:
    strategy:
      fail-fast: false
      matrix:
        family:
          - rotated_faster_rcnn
          - oriented_rcnn
          - rotated_rtmdet
          - rotated_fcos
          - rotated_retinanet
          - yolo_obb
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: astral-sh/setup-uv@v6
        with:
          python-version: "3.12"
          activate-environment: true
      - run: uv pip install --torch-backend cpu --editable ".[bench]"
      - run: python -m benchmarks.published ${{ matrix.family }}

  macos-app:
    runs-on: macos-15
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install ".[freeze]"
      - run: swift test --package-path examples/macos/OdetEdge
      - run: examples/macos/OdetEdgeApp/build.sh
      - run: ditto -c -k --keepParent examples/macos/OdetEdgeApp/build/OdetEdge.app OdetEdge.zip
      - uses: actions/upload-artifact@v4
        with:
          name: OdetEdge
          path: OdetEdge.zip
