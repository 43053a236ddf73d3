"""The paper's small transformer, trained from scratch on the examples of a prompt.

`training_set.py` carries the examples inside a request. `backend.py` answers such a request by training, with
`training.py`, the network of `network.py`.
"""
