"""Ops in which each element follows from the same element of each operand."""
