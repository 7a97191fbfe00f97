"""Ops from papers, each with a kernel for its forward and its backward pass."""
