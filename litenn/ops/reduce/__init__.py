"""Sums and their relatives, and the norms and losses that stand on them."""
