"""The passes that turn a graph into launches: lower, fuse, schedule, and assign buffers."""
