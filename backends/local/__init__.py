"""What the `hf:` and `vllm:` backends share: everything about a local model except running it.

Start with `backend.py`, their base class. The other files follow a request's way:

1. The model's files: `sources.py` finds the weights, adapter and tokenizer, each a `checkpoint.py`. `model_config.py`
   and `generation_settings.py` read their settings.
2. The prompt: `tokenizer.py` turns messages into ids, through `chat_template.py`. That uses `turns.py` and
   `template_layout.py` to lose no part of a message. `control_tokens.py` keeps a user's text from becoming a control
   token, and `prefix_encoder.py` tokenizes a shared prefix once.
3. The call: `router.py` picks a replica, and `replica.py` starts one in another process. `tools.py` and `grammar.py`
   give the schema that the reply is held to.
4. The reply: `output.py` reads generated tokens, with `tool_markup.py` and `argument_types.py` for tool calls.
   `choice_tree.py` scores choices.

An embedding model has the `sentence_*.py` files in place of steps 2 and 4.
"""
