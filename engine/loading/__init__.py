"""Turning a model's name, or its record in run.json, into a backend that has not been started.

Read registry.py first, which finds a backend and its options by name. opening.py opens the models that a command names,
and resuming.py those that a folder records; both take each model's arguments from arguments.py. consent.py guards a
resume of someone else's folder, and turns.py keeps two calls from using one backend at once.
"""
