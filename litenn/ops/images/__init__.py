"""Ops on images (N, C, H, W), other than convolutions and pools."""
