"""A seeded sample of small programs, run beside XLA:CPU to find cliffs: `./dev bench --sweep`."""
