"""Blackbird Language Matrices (Merlo, 2023): seven sentences follow hidden rules, and a model picks the eighth.

Read the package in this order:

1. `puzzle.py`: what a puzzle is. `puzzles/` generates them, and `files.py` reads and writes them.
2. `selection.py`, `prompts.py` and `design.py`: which puzzles a run asks, in which words, as which items.
3. `study.py`: how one item is solved. `reading/` finds the option that a reply chose.
4. `scores.py`, `shortcuts.py` and `summary.py`: accuracy, beside what surface cues alone would reach.
5. `coding/` has explanations coded by a judge model or by people, and `report/` builds the report.
6. `task.py`: the command `fanshot blm`.
"""
