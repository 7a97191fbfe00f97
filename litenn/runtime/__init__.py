"""Runs plans: builds their kernels, binds their arguments, and gives each run its buffers."""
