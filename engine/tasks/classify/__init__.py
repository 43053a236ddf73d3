"""`fanshot classify`: many-shot classification of the user's own table."""
