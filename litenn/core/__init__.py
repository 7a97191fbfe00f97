"""Tensors, gradients and `jit`."""
