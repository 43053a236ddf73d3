"""ChatGPT-4's results in Merlo (2023), Tables 1 to 4. The author coded them by hand."""

from typing import NamedTuple

from ..selection import Kind

# The agreement figures are for the candidates of Appendix E.1, and not for those of Figure 2.
RIGHT_ANSWERS = {
    Kind("agreement", "it", "I", "appendix"): (6, 6),
    Kind("agreement", "it", "III", "appendix"): (2, 6),
    Kind("causative", "en", "I", "paper"): (6, 6),
    Kind("causative", "en", "III", "paper"): (5, 5),
    Kind("mixed", "it", "I", "paper"): (5, 5),
    Kind("mixed", "it", "III", "paper"): (4, 5),
}


class Coded(NamedTuple):
    explanations: int
    right_answers: int
    right_patterns: int
    elements: tuple[int, int]
    attributes: tuple[int, int]
    procedures: tuple[int, ...]
    """In the order of the scheme's organisation and methods."""


TABLE_1 = {
    "agreement": Coded(12, 8, 9, (43, 48), (42, 48), (9, 3, 4, 2, 11, 12)),  # The 9 patterns are Table 2's sum.
    "causative": Coded(11, 11, 1, (56, 66), (20, 66), (1, 10, 10, 0, 10, 11)),
    "mixed": Coded(10, 9, 6, (44, 60), (72, 90), (5, 5, 10, 0, 6, 9)),
}
