"""A trained agent: loading, evaluation and ONNX export."""
