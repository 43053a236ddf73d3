"""Where a language's strings come from: a folder in FLaRe's layout, or the generator."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from ...engine import UsageError
from ...engine.errors import unknown
from .examples import Example
from .generated import generate
from .languages.language import MOST_SYMBOLS, Language, String
from .published import read_split, split_folder

SPLITS = ("train", "test")
_MOST_GENERATED = 1_000_000


@dataclass(frozen=True)
class Source:
    name: str
    alphabet: String
    language: Language | None
    """None for a folder of the user's that comes with no checker."""
    folder: Path | None
    stored: Mapping[str, list[Example]]
    seed: int

    def split(self, name: str) -> Iterable[Example]:
        if self.folder is None and self.language:
            return islice(generate(self.language, name, self.seed), _MOST_GENERATED)
        return self.stored[name]

    def place(self, split: str) -> str:
        return self.name if self.folder is None else str(split_folder(self.folder, self.name, split))

    def as_json(self) -> dict[str, object]:
        definition = self.language.definition if self.language else ""
        return {
            "name": self.name,
            "definition": definition,
            "alphabet": list(self.alphabet),
            "generated": not self.folder,
        }

    def member(self, symbols: String) -> bool | None:
        return self.language.accepts(symbols) if self.language else None


def find_source(name: str, known: Mapping[str, Language], data: Path | None, seed: int) -> Source:
    language = known.get(name)
    own_folder = data is not None and Path(name).name == name and (data / name).is_dir()
    if language is None and not own_folder:
        raise unknown("language", name, known)
    if data is None or (language and language.chomsky_class == "own" and not own_folder):
        assert language is not None
        return Source(name, language.alphabet, language, None, {}, seed)
    stored = {split: read_split(split_folder(data, name, split), language) for split in SPLITS}
    seen = {symbol for examples in stored.values() for example in examples for symbol in example.symbols}
    if len(seen) > MOST_SYMBOLS:
        raise UsageError(
            f"{data / name} uses {len(seen):,} different symbols, and at most {MOST_SYMBOLS} can be encoded; "
            "symbols are separated by spaces, so write `a b a`, not `aba`."
        )
    return Source(name, language.alphabet if language else tuple(sorted(seen)), language, data, stored, seed)
