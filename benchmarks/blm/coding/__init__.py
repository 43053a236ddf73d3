"""Codes a model's explanations by the paper's Figure 8. A code says whether an explanation does one certain thing.

Read `scheme.py` for the codes, `explanations.py` for what is coded, and then the two kinds of coder: `judge.py` for a
model, and `sheets.py` for people. The command `fanshot codes`, in `../codes_command.py`, handles the sheets.
"""
