"""Tools that show what a device does: the profiler, its report, and the command line."""
