"""The tests start hundreds of processes. At its usual pace, the collector takes a fifth of each one's imports."""

import gc
import os

if "PYTEST_VERSION" in os.environ:  # Measurements have this folder on their path too.
    gc.set_threshold(100_000)
