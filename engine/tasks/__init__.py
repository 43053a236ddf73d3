"""Studies as commands, and the two that are built in: `run` in prompts/, and classify/.

Read task.py first, which defines `Task`, `Dataset` and `Command`. Then read commands.py, which turns commands into run
specs, and options.py, which reads a task's options from its `dataset` function. The other three files help a task to
read its inputs: sources.py opens a table or another run, text_options.py reads an option that may name a file, and
unchanged.py skips the reading if nothing has changed.
"""
