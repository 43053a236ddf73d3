"""The report of the formal-language study.

`cells.py` groups and scores the rows, and `grid.py` holds all the cells of a report. `page.py` lists the sections, and
each of the other modules makes the tables and figures of one. `findings.py` writes the headlines.
"""
