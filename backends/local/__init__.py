"""What `hf:` and `vllm:` share: the checkpoint, the chat template, the tokenizer, output reading and scoring."""
