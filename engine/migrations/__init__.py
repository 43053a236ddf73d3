"""All that the engine knows of earlier folder formats. Their files are read as they are, and never rewritten.

| File | Job |
|---|---|
| `folders.py` | Reads an earlier run.json, its rows and its models as today's |
| `replies.py` | Finds the key under which an earlier format stored a request's reply |
| `backends.py` | What is asked of a backend about its past. `fanshot.backends.migrations` has the answers |
| `lost_journal.py` | Rebuilds a lost journal from a results table of any format |
| `feature.py` | Puts `replies.py` and `lost_journal.py` to work in an open folder |
| `calibration.py` | Fits the calibration of a `classify` job of format 2 again |

Nothing here is imported by the core. It finds `folders.py` by name in `store/formats.py`, and `feature.py` in
`features.FEATURES`. In the same way, `backends.py` finds the backends' file.

Format 1 names no format in its frames, and calls its rows `rows` and `failure`. Its keys hold a limit of 512 tokens
where the request set none, and some of vLLM's tuning arguments. It recorded no model for direct calls.

Format 2 calls its rows `finished` and `unfinished`. Its keys lack a schema's name, description and `strict`, a batch
line's neutral sampling values, and the hash of a model folder's pooling files and further templates.

Both checked replies less strictly. So their rows are shown only until the next command solves the items again from the
stored replies.
"""
