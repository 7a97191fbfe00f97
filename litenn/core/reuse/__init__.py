"""Eager ops reuse their programs: a call like an earlier one runs none of the op's Python.

`descriptions.py` says when two calls are alike. `recipes.py` keeps what the earlier one did, and `tapes.py`
its history for gradients. A backward pass is one more op, described by the tapes that it goes through.
"""
