"""Reads requests in OpenAI's formats, and writes replies in them.

With this package, the input file of an OpenAI batch runs on any model, and its results are exported as that batch's
output. A message's own forms are read by the core, in `message_forms/`. Read the modules in this order:

1. `body_fields`: what becomes of each field of a request's body.
2. `batch_input`: reads one line of a batch file. `responses_input` first turns a /v1/responses body into a chat's.
3. `answered_rows`: reads a stored reply's tool calls and log-probabilities.
4. `batch_output`: makes the lines of the output. `responses_output` makes the body for /v1/responses.
"""
