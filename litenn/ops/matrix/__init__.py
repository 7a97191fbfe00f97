"""The matrix engine: one kernel for each kind of device serves matmul and every pass of a convolution."""
