"""The report of the stimulus equivalence study.

`significance.py` defines a test and its verdict, and `analysis.py` runs every test of one model, with a check from
`selection.py`. `page.py` lists the sections, which the other modules make from those tests.
"""
