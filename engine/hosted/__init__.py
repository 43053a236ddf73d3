"""Runs requests on hosted models: it picks a route, uses the provider's prompt cache, and keeps to the budget.

The providers' wire formats are not here, but in backends/api. Read this package in this order:

1. `protocol.py`, `pricing.py` and `faults.py`: what a hosted backend implements, charges and raises.
2. `model.py`: `HostedModel`, which plans a job and then sends each request live or in a batch.
3. `prompts.py` and `prepared.py`: a request's size, and its worst-case cost.
4. `quote.py`, `routing.py` and `replanning.py`: the cost of each route, the choice, and when to choose again.
5. `account.py` and `budget.py`: the budget. `batch_store.py` and `cache_store.py` hold the records of what was bought.
6. `admission/` and `live/`: which live call goes next, and how it is paid for and retried.
7. `batch/`: how requests are packed into batches, sent and collected.
8. `caching/`: which prefixes the provider is asked to cache.
"""
