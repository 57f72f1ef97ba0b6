"""PyTorch detectors, their training, and their export to the ONNX files that odet_edge runs."""

import odet_edge  # noqa: F401  (turns ONNX Runtime's telemetry off before anything imports it)
