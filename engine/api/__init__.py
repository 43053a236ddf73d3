"""The Python interface. It sits above the core and the features, and joins them.

| File | Job |
|---|---|
| `functions.py` | `run_prompts`, `run_study`, `classify` and the other typed calls |
| `run.py` | `Run`: a folder's status, results, resume, export and report |
| `arguments.py` | Turns a call's arguments into a `Command`, as the command line does with its flags |
| `carrying_out.py` | Turns that into a run, and gives its results whole or as a stream of rows |
| `execution.py` | Runs it on an event loop of its own, and keeps a local model loaded afterwards |
| `background.py` | Awaits or streams a blocking call that runs on another thread |
"""
