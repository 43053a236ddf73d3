"""From a model's name, or its record in run.json, to a backend that has not been started."""
