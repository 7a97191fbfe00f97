"""The passes that turn a graph into launches, in the order that `build.py` calls them."""
