"""The `hf:` backend, which runs transformers' weights. Its main loop is `Scheduler.step`."""
