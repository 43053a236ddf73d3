"""Decides how a job uses the provider's prompt cache.

The rest of `hosted/` sees only a `CacheStrategy` and the `CachePlan`s that it makes. Read in this order:

1. `plan.py`: which prefixes get a breakpoint, and how many tokens should then hit.
2. `strategy.py`: the strategy for a provider that has only an implicit cache. It is also the interface.
3. `observations.py`: compares the real hits with the plan's, and corrects the rules for the next plan.
4. `explicit_plan.py` and `explicit.py`: the strategy for a provider that also sells explicit caches, as Gemini does.
"""
