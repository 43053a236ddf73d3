"""FLaRe's 18 languages, and the user's own.

Read `language.py` first. `regular.py`, `strings.py` and `arithmetic.py` define the built-in languages. `own.py` makes a
language from a regular expression or a Python file, and finds its members with `search.py` where it has no sampler.

Every sampler's random draws, and their order, decide the generated strings and so the keys of stored requests.
"""

from collections.abc import Mapping
from types import MappingProxyType

from .arithmetic import ARITHMETIC
from .language import Language
from .regular import REGULAR
from .strings import BUCKET_SORT, STRINGS

LANGUAGES: Mapping[str, Language] = MappingProxyType(
    {language.name: language for language in (*REGULAR, *STRINGS, *ARITHMETIC, BUCKET_SORT)}
)
"""FLaRe's 18 languages by name, in the paper's order.

Example:
    >>> LANGUAGES["dyck-2-3"].accepts("(0 (1 )1 )0")
    True
"""
