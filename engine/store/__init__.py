"""The run folder: run.json, the item tables, the journal of replies and rows, and results.parquet."""
