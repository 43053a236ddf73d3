"""Tools for data that may be larger than memory.

Read the modules in this order:

1. `scratch`: bytes and lists that wait in a temporary file.
2. `tables`: Arrow tables that are read and written one batch at a time.
3. `leaves`: changing the values inside a nested Arrow column.
"""
