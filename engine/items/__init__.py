"""A job's items: their table, the prefixes that they share, and their split into shards."""
