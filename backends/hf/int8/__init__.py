"""`--dtype int8`: a model in bfloat16 whose linear layers multiply 8-bit weights by 8-bit inputs, on an x86 CPU.

`reference.py` explains the method, in plain PyTorch. `linear.py` has the layer, which gives the product to oneDNN.
`conversion.py` puts such layers into transformers' model, so every path runs them.
"""
