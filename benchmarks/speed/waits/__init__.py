"""`make bench-all`, which times each command and each Python call beside a plain yardstick.

Every side of a case runs in a new process, in a scratch folder that holds the case's inputs. In reading order:

- `cases` is the table of what is timed. A new case is one entry there.
- `inputs` writes the files that the cases read.
- `calls` has fanshot's side of the Python calls, and `yardsticks` has the plain programs beside them.
- `measuring` runs and times both sides. `stopwatch` is its counterpart inside a side's process.
- `__main__` has the options, and prints the ratios.
"""
