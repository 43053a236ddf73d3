"""The speed benchmark: fanshot beside transformers and vLLM, on the same weights and token ids."""
