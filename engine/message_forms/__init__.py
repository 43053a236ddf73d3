"""Reading messages that other tools wrote. `reader.py` knows their forms, and `fields.py` the fate of each field."""
