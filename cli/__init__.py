"""The `fanshot` command. Each command parses its flags, calls the engine and prints.

main.py starts the process, and leaves `--help` to overview.py and every command to app.py.
Read app.py first, which lists the commands, and then commands.py, sweep.py and execute.py, which carry them out.
options.py, arguments.py, escapes.py, help.py and sweep_file.py turn what the user typed into checked values.
plans.py, progress.py and status.py print what comes before, during and after a run, through terminal.py.
"""
