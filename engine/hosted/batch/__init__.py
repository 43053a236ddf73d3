"""Sends requests by a provider's batch API. Read in this order:

1. `queue.py`: the loop that sends what is ready, polls the open batches, and releases the requests that have ended.
2. `spool.py`: where requests wait on disk.
3. `waves.py`: which of them may be sent now, given the budget, the provider's queue and its cache.
4. `packing.py`: writes those requests as the lines of one batch.
5. `stages.py`: the stages of one batch, and how each is resumed after a crash.
6. `results.py`: downloads a batch's results, and works out which are missing.
7. `failures.py`: whether a failure costs a row, is tried again, or stops the run.
8. `history.py`: what earlier batches have shown about the provider.
"""
