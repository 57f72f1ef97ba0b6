"""Other people's models: oriented-det's checkpoints and Ultralytics' ONNX files."""
