"""PyTorch detectors, their training, and their export to the ONNX files that odet_edge runs."""
