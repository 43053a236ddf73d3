"""Hosted models: one backend and one HTTP client serve every provider's API.

This package speaks to the providers. `engine/hosted/` decides what is sent when, retries it and pays for it.

Read it in this order:

1. `backend.py` is what the engine sees. `remote_model.py` turns a request into a body and a response into a reply.
   `live_calls.py` and `batches.py` send those bodies.
2. `provider.py` describes one provider's API, and `providers/` has one description for each. `model_facts.py` has
   what is known of a model, whoever serves it. `documents.py` reads the JSON that they exchange.
3. `settings.py` chooses the fields of a body, with `reasoning.py`, `optional_fields.py`, `tools.py`, `turns.py`,
   `reply_format.py` and `strict_schemas.py`. `rejections.py` learns from an error which field to leave out.
4. `connection.py` holds the credentials and the HTTP client (`client.py`). `errors.py` classifies error responses.
5. `prices.py` and `surcharges.py` give the rates, and `tokens.py` counts the tokens.
"""
