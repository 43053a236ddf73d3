"""`fanshot bench`: hands the speed benchmarks their backends, and shows what they measured."""
