"""Ops that make, move, cut or join elements, and compute nothing."""
