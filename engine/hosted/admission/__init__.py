"""Decides which live call is sent next.

Every call waits in one `AdmissionQueue` (`queue.py`), which consults three rules. The rules only keep counts and answer
questions. They never wait and never call the provider, so a test can drive them directly.

1. `shapes.py`: the first call of each shape goes alone, so that a mistake costs one call.
2. `warmups.py`: a prefix that is not cached yet lets only its warm-up through.
3. `slow_start.py`: under a budget, few calls go at once until replies show that the reservations are high enough.
"""
