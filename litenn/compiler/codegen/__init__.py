"""Turns fused groups into statements, and prints those as OpenCL C."""
