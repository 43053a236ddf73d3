"""`--ray N`: replicas of any local backend, as Ray actors."""
