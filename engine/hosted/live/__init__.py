"""Sends calls on the live and flex routes. Read in this order:

1. `calls.py`: one call from the admission queue to its reply, and whether a failure costs the row or stops the run.
2. `attempts.py`: one attempt at a call, which is reserved, sent and settled.
3. `retries.py`: repeats a call after a transient failure.
4. `probes.py`: the trivial request that tells a bad row from a failing provider.
5. `silence.py`: tells the display when the server does not answer.
"""
