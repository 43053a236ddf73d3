"""ChatGPT-4's results in Merlo (2023), Tables 1 to 4. The paper's author coded the explanations by hand."""

from dataclasses import dataclass

from ..puzzle import Kind

RIGHT_ANSWERS = {
    Kind("agreement", "it", "I", "appendix"): (6, 6),
    Kind("agreement", "it", "III", "appendix"): (2, 6),
    Kind("causative", "en", "I", "paper"): (6, 6),
    Kind("causative", "en", "III", "paper"): (5, 5),
    Kind("mixed", "it", "I", "paper"): (5, 5),
    Kind("mixed", "it", "III", "paper"): (4, 5),
}
"""For each kind, (right answers, puzzles). Those for agreement are on the options of Appendix E.1, not of Figure 2."""


@dataclass(frozen=True)
class PublishedCoding:
    """The paper's counts for the explanations of one problem."""

    explanations: int
    right_answers: int
    right_patterns: int
    elements: tuple[int, int]
    """How many elements were named, and how many could have been."""
    attributes: tuple[int, int]
    """How many attributes were named, and how many could have been."""
    procedures: tuple[int, ...]
    """How many explanations have each code of the scheme's `ORGANISATION` and `METHODS`, in their order."""


TABLE_1 = {
    "agreement": PublishedCoding(
        explanations=12,
        right_answers=8,
        right_patterns=9,  # This is the sum of the paper's Table 2.
        elements=(43, 48),
        attributes=(42, 48),
        procedures=(9, 3, 4, 2, 11, 12),
    ),
    "causative": PublishedCoding(
        explanations=11,
        right_answers=11,
        right_patterns=1,
        elements=(56, 66),
        attributes=(20, 66),
        procedures=(1, 10, 10, 0, 10, 11),
    ),
    "mixed": PublishedCoding(
        explanations=10,
        right_answers=9,
        right_patterns=6,
        elements=(44, 60),
        attributes=(72, 90),
        procedures=(5, 5, 10, 0, 6, 9),
    ),
}
