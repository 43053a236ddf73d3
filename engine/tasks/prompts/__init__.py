"""`fanshot run`: a table of the user's own prompts, one reply each."""
