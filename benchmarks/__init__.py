"""Side-by-side measurements. `docs/benchmarks.md` has the commands and the figures."""

import odet_edge  # noqa: F401  (turns ONNX Runtime's telemetry off before anything imports it)
