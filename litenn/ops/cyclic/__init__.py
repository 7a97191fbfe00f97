"""Ops that make a net equivariant to quarter turns (Dieleman et al. 2016)."""
