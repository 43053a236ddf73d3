"""Recognizing a reply that declines to answer, or that asks for more information first."""

import re

# Only what the model says about itself or asks of the user counts, since an option's text may be "It depends".
_DECLINING = re.compile(
    r"""\b I (?:[ ]am|['\u2019]m|[ ]was|[ ]really)? [ ]
           (?: cannot | can['\u2019]t | can[ ]not | unable | not[ ](?:able|sure|certain) | won['\u2019]t
             | (?:do[ ]not|don['\u2019]t)[ ](?:know|have|understand) | have[ ]no[ ](?:idea|way|access) ) \b
      | \b I (?:[ ]would|['\u2019]d)[ ]need \b
      | \b I (?:[ ]will|['\u2019]ll)? [ ]need[ ] (?:a[ ]bit[ ]|some[ ])? (?:more|additional|further) \b
      | \b (?: please | (?:could|can|would)[ ]you ) [ ]
           (?: please | provide | share | clarify | specify | tell | give | send | resend | paste | rephrase | try ) \b
      | \b (?: I[ ]can | happy[ ]to | glad[ ]to ) [ ]help \b [^?]{0,200} \?
      | \b sorry [,.!][ ] (?:but[ ])? I \b""",
    re.IGNORECASE | re.VERBOSE,
)
_NON_ANSWER = re.compile(
    r"""(?: sorry | apologies | unfortunately | unknown | unclear | unsure | uncertain | unavailable | unspecified
          | unanswerable | ambiguous | unable | insufficient | n/a | no[ ](?:idea|answer|information|comment) ) \b""",
    re.IGNORECASE | re.VERBOSE,
)


def declines(text: str) -> bool:
    """Say whether the model says that it cannot answer, or asks the user for something."""
    return _DECLINING.search(text) is not None


def is_non_answer(phrase: str) -> bool:
    """Say whether a short phrase, such as "Sorry" or "Unknown", only says that there is no answer."""
    return _NON_ANSWER.match(phrase) is not None
