"""Writes a model as an ONNX file. Only `nn.onnx.export` imports this, since it needs the `onnx` library."""
