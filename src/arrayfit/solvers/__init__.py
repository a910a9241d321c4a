"""The solvers. Each turns rows into a `Solution`."""
