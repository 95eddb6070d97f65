"""Real models for tests and benchmarks, kept in a cache outside the checkout."""
