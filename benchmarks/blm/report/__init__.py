"""Builds the report of BLM runs.

Start with `page.py`, which lists the sections, and `solvers.py`, which loads each model's trials. `findings.py` writes
the headlines. Each other module makes one section, except `published.py`, which holds the paper's figures.
"""
