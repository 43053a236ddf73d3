"""`--ray N`: runs replicas of any local backend as Ray actors.

Start with `backend.py`, the backend that the engine sees, and `replica.py`, the actor at the other end of its calls.
`supervisor.py` starts each actor's model and restarts it after a failure. `cluster.py` has the connection to Ray.
"""
