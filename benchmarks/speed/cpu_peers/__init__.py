"""OpenVINO GenAI and llama.cpp as peers of `fanshot bench`. They are what people pick to run a model on a CPU.

`starting` chooses their settings, and has `gguf_file` write the weights for them. Each then runs behind a server.
"""
