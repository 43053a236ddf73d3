"""Solves Blackbird Language Matrices from their sentences alone. It shares no code or word list with the generators.

A sentence that it cannot parse, or whose Italian articles are wrong, fails an assertion.
"""

import re
from dataclasses import dataclass
from functools import cache

ENGLISH_PHRASE = r"(to|in|of|near|on|beyond|with|for|from|about|around|behind|and) the (\w+)"
ENGLISH_CLAUSE = re.compile(rf"The (\w+) {ENGLISH_PHRASE}(?: {ENGLISH_PHRASE})? (\w+)\b.*\.")
ENGLISH_CAUSATIVE = re.compile(r"The (\w+) (\w+) (the )?(.+)\.")

ARTICLE = r"(?:il |lo |la |i |gli |le |l')"
CONTRACTED = r"(?:de|a|da|ne|su)(?:l |llo |lla |i |gli |lle |ll')"
ITALIAN_PHRASE = rf"(e )?(?:accanto |attorno )?((?:(?:con|per|oltre) {ARTICLE}|{CONTRACTED})\w+)"
ITALIAN_CLAUSE = re.compile(
    rf"({ARTICLE}\w+) (?:{ITALIAN_PHRASE}|e ({ARTICLE}\w+))(?: {ITALIAN_PHRASE})? (?:non |si )?(\w+)(.*)\."
)
ITALIAN_CAUSATIVE = re.compile(rf"({ARTICLE}\w+) (ha|si è|era|è) (\w+)(?: ({ARTICLE}\w+))?.*\.")
COPULA = r"(\w+)(?: (stat[oaie]))? (\w+)"
CONDITIONAL = re.compile(rf"se ({ARTICLE}\w+) {COPULA}, (?:([^,]+), )?allora {COPULA}\.")
ITALIAN_NOUN = re.compile(r"(?:(?:con|per|oltre) |del?|dal?|al?|nel?|sul?)?(il|lo|la|i|gli|le|l'|(?<=l)) (\w+)")
PARTICIPLE = re.compile(r"\b\w+(?:at|ut|[^b]it|os|ott|post|ert)[oaie]\b")


@dataclass(frozen=True)
class Inflection:
    """The number and gender of an Italian noun or adjective."""

    plural: bool
    feminine: bool


@dataclass(frozen=True)
class Event:
    """A sentence of the causative problem."""

    shape: str
    """One of "transitive", "intransitive", "past" and "present"."""
    subject: str
    predicate: str
    """The verb of an action, or the adjective of a state."""
    object: str | None = None


ENDINGS = {
    "o": Inflection(plural=False, feminine=False),
    "a": Inflection(plural=False, feminine=True),
    "i": Inflection(plural=True, feminine=False),
    "e": Inflection(plural=True, feminine=True),
}
# The tense of each form of the verb "essere", and whether it is plural.
ESSERE = {
    "è": ("present", False),
    "sono": ("present", True),
    "sarà": ("future", False),
    "saranno": ("future", True),
    "fosse": ("subjunctive", False),
    "fossero": ("subjunctive", True),
    "sarebbe": ("conditional", False),
    "sarebbero": ("conditional", True),
}
ITALIAN_SHAPES = {"ha": "transitive", "si è": "intransitive", "era": "past", "è": "present"}
_OPPOSITE_STATES = """
    open/closed full/empty warm/cold intact/broken intact/torn wet/dry steady/wobbly thin/thick smooth/lumpy
    smooth/wrinkled smooth/cracked fresh/spoiled solid/melted unburnt/burnt taut/slack straight/twisted
    straight/curved bright/faded shiny/tarnished soft/firm
    apert/chius pien/vuot cald/fredd intatt/rott intatt/strappat bagnat/asciutt pulit/sporc liquid/dens crud/cott
    insipid/saporit solid/sciolt buon/rovinat tes/allentat lisci/sgualcit dritt/piegat lucid/ossidat dur/morbid
    umid/secc
"""
OPPOSITES = {frozenset(pair.split("/")) for pair in _OPPOSITE_STATES.split()}


def broken_rules(problem, language, context, options):
    """Return, for each option's text, the set of rules that it would break as the eighth row after `context`."""
    parse = PARSERS[problem, language]
    rows = [parse(row) for row in context]
    candidates = [parse(option) for option in options]
    if problem == "causative":
        return _judge_events(rows, candidates)
    return _judge_features(rows, candidates)


def _judge_features(rows, candidates):
    """Check that each grammatical feature continues its pattern. A feature that a candidate lacks breaks no rule."""
    expected = {}
    for rule in rows[0]:
        expected[rule] = _continuation(tuple(row[rule] for row in rows))
        if expected[rule] is None:
            expected[rule] = rows[0][rule]

    verdicts = []
    for candidate in candidates:
        broken = {rule for rule, value in candidate.items() if value is not None and value != expected[rule]}
        verdicts.append(broken)
    return verdicts


def _judge_events(rows, candidates):
    """Check that row 8 stands to row 7 as row 4 does to row 3."""
    shapes = tuple(row.shape for row in rows)
    assert shapes[:4] == ("transitive", "intransitive", "past", "present")
    for cause, effect in (rows[0:2], rows[4:6]):
        assert cause.object == effect.subject
        assert cause.predicate == effect.predicate
    assert rows[2].subject == rows[3].subject
    assert {rows[2].predicate, rows[3].predicate} in OPPOSITES

    last = rows[6]
    verdicts = []
    for candidate in candidates:
        broken = set()
        if candidate.subject != last.subject:
            broken.add("subject")
        if candidate.shape != _continuation(shapes):
            broken.add("tense")
        if {candidate.predicate, last.predicate} not in OPPOSITES:
            broken.add("state")
        verdicts.append(broken)
    return verdicts


@cache
def _continuation(values):
    """Return the next value, by the shortest period that fits all seven rows or, failing that, the last three."""
    for run, periods in ((values, (1, 2, 4)), (values[4:], (1, 2))):
        for period in periods:
            if run[period:] == run[:-period]:
                return run[-period]
    raise AssertionError(f"{values} follow no pattern")


def _match(pattern, text):
    match = pattern.fullmatch(text)
    assert match, f"cannot parse {text!r}"
    return match.groups()


def _lowered(text):
    """Check that a sentence begins with a capital, and return it with a small letter there."""
    assert text[0].isupper(), text
    return text[0].lower() + text[1:]


def _articles_before(noun):
    """Return the Italian articles that the first letters of a noun allow. The empty one is that of "del" or "al"."""
    if noun[0] in "aeiou":
        return ("l'", "gli", "le")
    if re.match("z|s[bcdfglmnpqrtv]|gn|ps", noun):
        return ("lo", "gli", "la", "le")
    return ("il", "", "i", "la", "le")


@cache
def _italian_noun(phrase):
    """Check that the article of a noun phrase fits its noun, and return the noun's `Inflection`."""
    article, noun = _match(ITALIAN_NOUN, phrase.replace("'", "' "))
    assert article in _articles_before(noun), phrase

    plural = article in ("i", "gli", "le")
    if article == "le":
        assert noun[-1] in "ie", phrase
    elif plural:
        assert noun[-1] == "i", phrase
    else:
        assert noun[-1] in "oae", phrase

    if article == "l'":
        feminine = noun.endswith(("a", "trice")) and not noun.endswith("ista")
    else:
        feminine = article in ("la", "le")
    return Inflection(plural, feminine)


def _clause(*, subject_plural, first_plural, second_plural, coordinated, agrees):
    """Return a clause's features, by the name of their rule. `second_plural` is None with only one attractor."""
    attractor_count = 2
    if second_plural is None:
        attractor_count = 1
    return {
        "subject-number": subject_plural,
        "first-attractor": first_plural,
        "second-attractor": second_plural,
        "attractor-count": attractor_count,
        "coordination": coordinated,
        "agreement": agrees,
    }


@cache
def english_clause(text):
    """Return the features of an English sentence of the agreement problems."""
    subject, first_link, first, second_link, second, verb = _match(ENGLISH_CLAUSE, text)
    needs_plural_verb = subject.endswith("s") or first_link == "and"
    has_plural_verb = not verb.endswith("s")
    last_link = second_link or first_link

    second_plural = None
    if second:
        second_plural = second.endswith("s")
    return _clause(
        subject_plural=subject.endswith("s"),
        first_plural=first.endswith("s"),
        second_plural=second_plural,
        coordinated=last_link == "and",
        agrees=needs_plural_verb == has_plural_verb,
    )


@cache
def italian_clause(text):
    """Return the features of an Italian sentence of the agreement problems, and check its participles."""
    subject, _, first, partner, conjunction, second, verb, rest = _match(ITALIAN_CLAUSE, _lowered(text))
    noun = _italian_noun(subject)
    needs_plural_verb = noun.plural or bool(partner)
    has_plural_verb = verb.endswith("no")

    feminine = noun.feminine
    if partner:
        feminine = feminine and _italian_noun(partner).feminine
    if verb in ESSERE:
        for participle in PARTICIPLE.findall(rest):
            assert ENDINGS[participle[-1]] == Inflection(has_plural_verb, feminine), text

    second_plural = None
    if second:
        second_plural = _italian_noun(second).plural
    return _clause(
        subject_plural=noun.plural,
        first_plural=_italian_noun(first or partner).plural,
        second_plural=second_plural,
        coordinated=bool(conjunction or partner),
        agrees=needs_plural_verb == has_plural_verb,
    )


@cache
def conditional(text):
    """Return the features of an Italian sentence of the form "Se ..., allora ...", by the name of their rule."""
    subject, verb, been, adjective, incidental, then_verb, then_been, outcome = _match(CONDITIONAL, _lowered(text))
    noun = _italian_noun(subject)
    premise_tense, premise_plural = ESSERE[verb]
    consequent_tense, consequent_plural = ESSERE[then_verb]
    endings = {ENDINGS[word[-1]] for word in (been, adjective, then_been, outcome) if word}
    return {
        "premise-tense": (premise_tense, bool(been)),
        "consequent-tense": (consequent_tense, bool(then_been)),
        "number": noun.plural,
        "gender": noun.feminine,
        "incidental": bool(incidental),
        "agreement": endings == {noun} and noun.plural == premise_plural == consequent_plural,
    }


@cache
def english_causative(text):
    """Return the `Event` that an English sentence describes."""
    subject, verb, article, rest = _match(ENGLISH_CAUSATIVE, text)
    if verb == "was":
        return Event("past", subject, rest)
    if verb == "is":
        return Event("present", subject, rest)
    if article:
        return Event("transitive", subject, verb, rest.split()[0])
    return Event("intransitive", subject, verb)


@cache
def italian_causative(text):
    """Return the `Event` that an Italian sentence describes, and check the ending of its participle or adjective."""
    subject, auxiliary, word, direct_object = _match(ITALIAN_CAUSATIVE, _lowered(text))
    if auxiliary == "ha":
        assert word.endswith("o"), text
    else:
        assert ENDINGS[word[-1]] == _italian_noun(subject), text
    return Event(ITALIAN_SHAPES[auxiliary], subject, word[:-1], direct_object)


PARSERS = {
    ("agreement", "en"): english_clause,
    ("agreement", "it"): italian_clause,
    ("decreasing", "en"): english_clause,
    ("decreasing", "it"): italian_clause,
    ("causative", "en"): english_causative,
    ("causative", "it"): italian_causative,
    ("tenses", "it"): conditional,
    ("mixed", "it"): conditional,
}
