"""Data that may be larger than memory: scratch files, and tables that are read a batch at a time."""
