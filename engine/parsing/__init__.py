"""Reading what a model wrote: finding the answer in a reply, and checking it against the request.

Every reply passes through `checks.check_reply`. Read that first, and then the steps that it calls:

- `answers` and `reasoning` split off the reasoning, and cut the text at its stop strings and its limit.
- `choices` turns log-probabilities into the likeliest of a request's choices.
- `tool_calls` checks the calls to tools, and knows their markup from `call_markup`.
- `json_replies` checks JSON against its schema, with the help of `subschemas`.
- `estimates` counts tokens where no tokenizer is at hand.

Scoring and classification also need the one answer that a reply in prose states. `statements` reads that, with the help
of `answer_kinds`, `closing_sentence`, `refusals` and `markup`.
"""
