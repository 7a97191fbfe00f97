"""Linear algebra: factors, systems of equations and eigenvalues."""
