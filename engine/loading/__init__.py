"""Turning a model's name, or its record in run.json, into a backend that has not been started.

Read registry.py first, which finds a backend and its options by name and has `load`. Then read setups.py, which opens
a command's or a folder's models with the choices that the folder has pinned.
"""
