"""Reads which option a reply chose, in English or Italian. The entry point is `read_answer`.

Real replies walk through every option, hedge, and change their mind, so a reply is followed from start to end:

1. `mentions.py` replaces each mention of an option, by letter or by sentence, with a mark of one character.
2. `clauses.py` cuts the marked text into clauses.
3. `stances.py` says what each clause does with the options that it names, such as choosing or rejecting them. The
   words that it looks for are in `phrases.py`.
4. `commitments.py` keeps track of the options that the reply still stands by.
5. `answers.py` returns the answer if exactly one is left, and otherwise abstains with a reason.

The reader prefers abstaining to guessing.
"""

from .answers import CUT_OFF, read_answer

__all__ = ["CUT_OFF", "read_answer"]
