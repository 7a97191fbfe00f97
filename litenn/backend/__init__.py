"""Devices, buffers, programs and launches: the only package that talks to OpenCL."""
