"""The forward passes that `hf:` implements itself, and the operators that they are built from."""
