"""A run's results in other programs' formats."""
