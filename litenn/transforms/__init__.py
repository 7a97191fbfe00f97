"""Functions of functions: `vmap`, `jvp`, `jacobian`, `hessian` and `recompute`, and the `Ensemble`."""
