"""The two tasks that are not published studies: `run`, for your own prompts, and `classify`."""
