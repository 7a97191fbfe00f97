"""Finds what a traced function takes from Python's state, and checks before each replay that it is the same."""
