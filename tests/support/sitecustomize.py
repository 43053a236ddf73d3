"""Makes the garbage collector run less often in the processes that tests start.

At its usual pace, it takes a fifth of the time that each process spends on imports.
"""

import gc
import os

if "PYTEST_VERSION" in os.environ:  # Measurements have this folder on their path too.
    gc.set_threshold(100_000)
