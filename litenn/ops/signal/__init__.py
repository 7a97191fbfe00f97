"""Fourier transforms of signals, whole or frame by frame."""
