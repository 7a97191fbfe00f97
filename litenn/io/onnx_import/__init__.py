"""Runs an ONNX file as a Module. Only `nn.onnx.load` imports this, since it needs the `onnx` library."""
