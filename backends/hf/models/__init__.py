"""The forward passes: fanshot's own for the Llama family, and transformers' with or without our attention."""
