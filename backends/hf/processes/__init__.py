"""`hf:` on several devices, each of which gets a process. As threads, the replicas would take turns at Python's lock.

`pool.py` is the command's end: it starts the processes and sends each call to one. `server.py` is what they run, and
`channel.py` has the messages between the two.

The processes are plain subprocesses. Those of `multiprocessing` would either inherit CUDA's state, which cannot be
used after a fork, or run the user's script again, which a script with no `__main__` guard does not survive.
"""
