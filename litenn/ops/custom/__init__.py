"""Ops that users write: from statements, from a whole kernel, or with a gradient of their own."""
