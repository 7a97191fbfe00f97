"""Tools for finding out what a program computes."""

__all__: list[str] = []
