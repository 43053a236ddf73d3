"""Hosted models: routes, prompt caching, the budget and batch jobs. The providers' protocols are in backends/api."""
