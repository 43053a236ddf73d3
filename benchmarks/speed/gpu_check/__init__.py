"""`fanshot gpu-check`, which checks and times a GPU in ten minutes, offline and with random weights.

In reading order:

- `command` has the options. `summary` turns the report into lines for the terminal.
- `supervisor` runs each part in a process of its own, and compares the times with their targets.
- `parts` is what those processes run.
"""
