"""The run folder: run.json, the item tables, the journal of replies and rows, and results.parquet.

Read the modules in this order:

1. `folder`: the files of a run folder. `manifest` is its run.json, and `locks` keeps two writers apart.
2. `journal`: the append-only record of finished work. `frames` is its format on disk, `segments` is its index, and
   `compaction` merges its files.
3. `records`: replies and rows as records of the journal.
4. `items`: the file of an item table.
5. `results`: the results table. `schema_types` and `typed` make its `parsed` column.

The rest are small tools: `disk` for atomic writes, `paths` for the paths that users give, `credentials` to keep keys
out of run.json, and `timing` for how long commands took.
"""
