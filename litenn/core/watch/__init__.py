"""Finds what a traced function takes from Python's state, and checks it before each replay."""
