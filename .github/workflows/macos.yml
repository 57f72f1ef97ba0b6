name: macOS
on: [push, pull_request, workflow_dispatch]
permissions:
  contents: read
jobs:
  app:
    runs-on: macos-15
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install ".[freeze]"
      - run: swift test --package-path examples/macos/OdetEdge
      - run: examples/macos/OdetEdgeApp/build.sh
      - run: odet-edge bench
      - run: ditto -c -k --keepParent examples/macos/OdetEdgeApp/build/OdetEdge.app OdetEdge.zip
      - uses: actions/upload-artifact@v4
        with:
          name: OdetEdge
          path: OdetEdge.zip
