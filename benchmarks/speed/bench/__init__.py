"""`fanshot bench`, which times fanshot beside other systems, called its peers, and checks its answers.

In reading order:

- `command` has the options. `summary` turns the report into lines for the terminal.
- `parts` has the three parts that `--part` chooses from. Each returns the report as JSON.
- `contest` times `hf:` beside `peers`, which use plain transformers, and beside vLLM.
- `host` times everything but the model. `instant` is the backend that it asks, and `loopback` the server.
"""
