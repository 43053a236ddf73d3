"""`fanshot gpu-check`, which checks and times a GPU in under nine minutes, offline and with random weights.

In reading order:

- `command` has the options. `workloads` has the model and the prompts that are timed.
- `supervisor` lists the parts, and runs each in a process of its own, whose entry point is `part_process`.
- `checks`, `timings` and `probes` are the parts: whether results are right, how long whole jobs take, and how long
  their pieces do.
- `ratios` compares the times with their targets, and `summary` turns the report into lines for the terminal.
- `kit` is the script behind `make gpu-kit` and `make gpu-check`, for a machine where fanshot is not installed.
"""
