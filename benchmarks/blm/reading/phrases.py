"""The regular expressions for how a verdict, a remark or a change of mind is worded, in English and Italian.

They expect text from `mark_mentions`, which is in lower case and has a mark for each option. The group `pick` holds
the options that a phrase puts forward, and the group `about` holds the words in which a denial would cancel it. Every
repetition over free text has a bound, so that reading takes time in proportion to the reply's length.
"""

import re

from ...denials import NEGATION
from .mentions import CLASH, LETTER, MARKS, MENTION, NOUN

# Building blocks: options

_OPTION = rf"(?:\b(?:the|la|le|both|either) |l' ?)?(?:{NOUN} ){{0,2}}{MENTION}"
"""One option with its article and noun: `the option B`."""
_OR = r"(?:,? \(?(?:or|o|oppure) (?:possibly |maybe |perhaps |forse |(?:it )?(?:could|may|might) be )?| ?/ ?)"
_AND = r"(?:,? (?:and|ed?|&) |, ?)"
_NEW_CLAUSE = r" (?:is|are|does|do|has|have|fails?|breaks?|being|è|sono|non|ha)\b"
"""A verb, which shows that the option before it begins a new clause: `the answer is B, and C is short`."""
_OBJECT = (
    rf"(?P<pick>{_OPTION}(?:(?:{_OR}|{_AND}){_OPTION}(?!{_NEW_CLAUSE})){{0,25}})"
    r"(?! ?(?:is |è )?(?:not|wrong|non)\b)"
)
"""The options that follow a verb, unless a denial comes right after them."""
_SUBJECT = rf"(?P<pick>{_OPTION}(?:(?:{_OR}| (?:and|ed?) ){_OPTION}){{0,25}})(?: \([^()]{{0,200}}\))?,?"
"""The options that precede a verb."""
_SUBJECTS = rf"(?P<pick>{_OPTION}(?:(?:{_OR}|{_AND}){_OPTION}){{1,25}}),?"
"""Two or more options that precede a verb."""
_GAP = rf"[^{MARKS}]{{0,160}}?"
"""A stretch of text that names no option."""


# Building blocks: words

_SURELY = (
    r"(?: (?!only|merely|hardly|barely|scarcely|wrongly|incorrectly|unlikely|difficilmente)"
    r"(?:\w+ly|therefore|thus|then|indeed|most|quindi|dunque|\w+mente)){0,2}"
)
"""Up to two adverbs that do not weaken a claim."""
_SEEMS = r"(?:(?:would )?(?:seems?|appears?)|looks|turns out|is (?:most )?likely|sembra|pare|risulta)"
_IS = (
    rf"(?:{_SEEMS}(?: to be| like| essere)?|is|(?:would|should|must|could|may|might|will|has to) be"
    r"|è|e'|sarebbe|(?:dovrebbe|potrebbe|deve) essere)"
)
"""Any way to say `is`, hedged or not."""
_SEEMS_TO = rf"(?:{_SEEMS} to )?"
_VERB = rf"(?:{_IS}|best|fits|follows|continues|completes|matches|segue|rispetta)\b"
"""A verb with which a verdict on an option can go on."""
_MOST_LIKELY = (
    r"most (?:likely|probable|plausible|appropriate|suitable|fitting|logical|consistent|coherent|natural|accurate)"
)
_BEST = (
    rf"(?:correct|right|(?<!next )(?<!second )best|final|next(?! best)|eighth|missing|{_MOST_LIKELY}"
    r"|corrett[ae]|giusta|esatta|migliore|finale"
    r"|più (?:probabile|plausibile|adatta|appropriata|coerente|logica|corretta))"
)
"""An adjective that singles out the answer."""
_THING = rf"(?:{NOUN}|one|continuation|solution|fit|match|continuazione|soluzione|scelta)"
"""A noun for an option."""
_AFTER_BEST = (
    rf"(?=[^\w ]|$| \W| (?:\w+ )?{_THING}"
    r"| (?:because|since|as|for|to|of|in|here|given|among|and|but|so|perch[eé])\b)"
)
"""What follows `the best` if an option is meant, and not, say, `the best way`."""
_LABEL = r"(?:answer|choice|pick|letter|decisione?|verdict|solution|conclusione?|risposta|scelta|soluzione)"
"""A noun for the answer itself."""
_THEREFORE = r"(?:therefore|thus|so|hence|overall|in conclusion|quindi|pertanto|dunque)"
_FITTING = (
    r"(?:that|which|che) (?:\w+ ){0,3}"
    r"(?:fits|follows|continues?|completes|matches|satisfies|next|segue|continua|completa|rispetta)"
)
"""A relative clause that describes the answer: `that best continues it`."""


# Layout, which `clauses.py` uses

HEADING = re.compile(rf"^(?:[-•>] ?|\d\. )?(?:{NOUN} ){{0,2}}({LETTER}|{CLASH})(?=[.,:)]| [(-]|$)")
"""An option's letter at the start of a line: `- Option B:`."""
CLAUSE_START = re.compile(
    r"(?:[,;]|\.\.\.)? (?=(?:but|yet|(?:al)?though|while|whereas|ma|mentre|anche se|eppure)\b)|; |, (?=però \w)"
)
"""Where a new clause begins inside a sentence."""
ASIDE = re.compile(
    rf"(?P<option>{MENTION})(?:(?:,| -) (?P<aside>(?:which|that|with|having|being|whose|(?:un)?like|not|and|n?or|"
    r"rather|instead|the one|however|therefore|then|in|i|as|though|while|che|con|a differenza|secondo|quindi)\b"
    rf"[^,.\n]{{0,160}}?)(?:,| -)"
    rf"| which (?:has|uses|keeps) [^{MARKS},.\n]{{1,80}}?) (?={_VERB})"
)
"""Words between an option and its verdict: `B, which is plural, is the answer`."""
INTERJECTION = re.compile(rf"(?<=\bis),(?: (?!not\b|never)\w+){{1,4}},(?= {_OPTION})")
"""Words between a verdict and its option: `the answer is, in my view, B`."""
THIS_IS_IT = re.compile(
    rf"({MENTION})([^{MARKS}\n]{{0,300}}?)\b(?:(?:this|it|which)(?: \w+)? is|making it|questa è)(?= (?:the|la) )"
    rf"(?= \w+ (?:(?:correct|right|best) {_THING}|{_THING} (?:corretta|giusta)))"
)
"""A verdict on the option that was last named on the line: `B ... This is the correct answer`."""
BARE_LABEL = re.compile(rf"(?m)^\W{{0,4}}(?:{_BEST} )?{_LABEL}(?: {_BEST})?$")
"""A title such as `Final answer`, whose answer is on the next line."""
BREAK_BEFORE_PICK = re.compile(rf"(:|\bis|\bè|\bleaves)\n(?:[-•>] ?)?(?={_OPTION})")
"""A line break between a verdict and its option."""
ANSWER_FIELD = re.compile(rf"(?:(?:{_BEST}|chosen|selected) ?)?(?:{_LABEL}|{NOUN})(?: ?(?:{_BEST}|letter))?")
"""The name of a JSON field that holds the answer."""


# Lists of options

OPTION_LIST = re.compile(rf"{_OPTION}(?:(?:{_OR}|{_AND}|,? nor ){_OPTION}){{0,25}}")
"""One option, or several in a row: `A, C and D`."""
ONLY_OPTIONS = re.compile(rf"\W{{0,4}}{OPTION_LIST.pattern}\W{{0,4}}")
"""Text that has nothing but options."""
LIST_BEFORE = re.compile(rf"{OPTION_LIST.pattern}{_AND}$")
"""The beginning of a list, at the end of the text: `B, C, `."""
JOINT = re.compile(r"[,:(]| - |\.\.\.| (?:and|so|because|since|which|e|quindi|perch[eé]|poiché) ")
"""Where the words about one option may end."""
ORDINALS = ("first", "second", "third", "fourth", "fifth", "sixth", "seventh", "eighth")
OPTION_BY_POSITION = re.compile(rf"\bthe ({'|'.join(ORDINALS)}) option\b")


# Verdicts

_ASKED_FOR = rf"(?<!wrong )(?<!incorrect )(?<!possible )\b(?:answer|risposta)(?=: ?{MENTION}\W?$)"
"""The marker that the prompt asks for. It needs no line to itself, provided that it ends the sentence."""
MARKER = re.compile(
    rf"""(?:^\W{{0,4}}(?:(?:my|the|la) )?(?:{_BEST} )?{_LABEL}|{_ASKED_FOR})(?: {_BEST})?(?: in \w+)?["']?(?: is| è)?"""
    rf" ?[:=-] ?(?:(?:i think |probably )?{_OBJECT}(?! (?:has|have|ha)\b)|(?:none|nessuna)\b)"
)
"""The firmest kind of verdict: `Answer: B`, or `Answer: none`, which has no `pick`."""
VERDICTS = [
    re.compile(pattern)
    for pattern in (
        # The sentence that best continues it is B.
        rf"\b(?P<about>(?:{_BEST} {_THING}|{_THING} (?:{_BEST}|{_FITTING}|8)|{_LABEL}s?)\b{_GAP})"
        rf"(?<!\w)(?:{_IS}|are){_SURELY}:? {_OBJECT}",
        # That makes the correct option: B.
        rf"(?:\b(?:{_BEST} {_THING}|{_THING} {_BEST})|(?:\b(?:my|so|the)|[,;]) {_LABEL}) ?: ?{_OBJECT}",
        # I would go with B.
        rf"\b(?P<about>(?:i|we|us)(?:'d|'ll)?(?: \w+){{0,3}} )(?:choose|chose|select|pick|go with|opt for):? {_OBJECT}",
        # Scelgo B.
        rf"\b(?<!non )(?:scelgo|scegliamo|sceglierei|opto per):? {_OBJECT}",
        # So it must be B.
        rf"^(?:{_THEREFORE},?|(?:{_THEREFORE},? |i think )?(?:it's|it {_IS})|i'd say|(?:this|that) leaves) "
        rf"{_OBJECT}(?:[.!]?$|(?=,? (?:because|since|given)\b))",
        # B is the right answer.
        rf"{_SUBJECT}{_SURELY} {_IS}{_SURELY} (?:(?:the|my|our|la) |l')(?:only |unica )?"
        rf"(?:{_BEST}{_AFTER_BEST}|{_THING} {_BEST}|{_LABEL}\b(?! (?:that|che|errata|sbagliata)))",
        # B fits best.
        rf"{_SUBJECT} {_SEEMS_TO}(?:best (?:fits?|continues?|match(?:es)?|follows?|completes?)|fits? best)",
        # B comes next.
        rf"{_SUBJECT} {_SEEMS_TO}(?:should )?comes? next",
        # B is the only one that fits.
        rf"{_SUBJECT} (?:is the only|è l'unica)(?: {_THING})? (?P<about>{_FITTING})",
        # Only B fits.
        rf"\b(?<!not )(?:only|solo|soltanto) {_SUBJECT} (?:is correct|fits|follows|continues|matches|segue|rispetta)",
    )
]
"""Verdicts in prose."""
_APPROVAL = re.compile(
    rf"{_SUBJECT}{_SURELY} (?:{_IS}{_SURELY} (?:correct(?! english)|right|(?:quella )?(?:corretta|giusta))"
    rf"|{_SEEMS} to (?:fit|match|follow|continue|complete)(?=[.,]|$| the (?:pattern|sequence|rules?))"
    r"|fits|matches|follows|continues|aligns"
    r"|completes|segue|rispetta|continua|completa)\b(?! (?:row|sentence|line|la frase|la riga) \d)"
)
"""`B fits`."""
_SHORTLIST = re.compile(
    rf"{_SUBJECTS} (?:(?:could|can|might|may|would|are|seem|sono|sembrano)(?: \w+){{0,3}} "
    r"(?:correct|valid|possible|plausible|right|corrette|valide|possibili|plausibili)|(?:both |all )?(?:fit|follow))\b"
)
"""`B and E could both be correct`."""
APPROVALS = [_APPROVAL, _SHORTLIST]
"""These may be said of several options in turn, so they are verdicts only in a conclusion."""
NOTHING_FITS = re.compile(
    rf"\b(?:none of (?:the |these )(?!other|remaining)(?:\w+ )?(?:{NOUN}|above)|no (?:option|answer|candidate) "
    rf"(?:fits|is correct)|nessuna delle (?!altre){NOUN}|(?:answer is|risposta è) (?:none|nessuna))\b"
)
"""`None of the options fits`."""
CONCLUDING = re.compile(rf"(?:{_THEREFORE}|based|considering)\b")
"""The opening of a conclusion."""


# What weakens a verdict

HEDGE = re.compile(r"\b(?:seems?|appears?|looks|could|may|might|sembra|pare|potrebbe)\b")
MERELY_POSSIBLE = re.compile(r"\b(?:(?:could|may|might) be|potrebbe essere)\b")
CONCEDING = re.compile(r"(?:while|(?:al)?though|sebbene|anche se|benché)\b")
"""The opening of a concession: `While D looks right`."""
PROVISIONAL = re.compile(
    r"\b(?:at first|first (?:glance|sight|guess|thought|instinct|impression)|initial(?:ly)?|tentative(?:ly)?"
    r"|preliminary|on the surface|superficially|(?:one|you|some|many) (?:might|may|could|would)|tempt\w+|a prima vista"
    r"|inizialmente|all'inizio|si potrebbe)\b"
)
"""Marks a verdict as a first impression, or as someone else's."""
SUPPOSING = re.compile(r"\b(?:whether|suppose|assume|otherwise|altrimenti)\b|(?<!even )(?<!anche )\b(?:if|se)\b")
"""Marks a condition. `Even if` is none."""
UNREAL = re.compile(r"\b(?:would|were|otherwise|altrimenti|fosse(?:ro)?|\w+rebbe(?:ro)?)\b")
"""Shows that a condition is taken to be false."""
IN_A_CONDITION = re.compile(r"\b(?:if|whether|suppose|assume|se) (?:that )?(?:the |la )?$")
"""The words just before a claim that is only a condition."""
ADDS_AN_OPTION = re.compile(
    rf"\b(?:also|anche) (?:be |la |l')?(?:{NOUN} )?{MENTION}|{MENTION} (?:\w+ )?also\b"
    rf"|\b(?:answer|option|choice),? (?:too|as well)\b"
    rf"|\b(?:(?:(?:an)?other|alternative|competing|un'altra) (?:\w+ )?{NOUN}|{NOUN} alternativa)(?: {_IS}|:) {_OPTION}"
)
"""Puts an option forward beside another: `D also fits`."""


# Second choices and changes of mind

_LESSER = (
    rf"(?:(?:(?:second|next)[ -](?:best|{_MOST_LIKELY})|runner-up|backup|fallback|worst|least \w+) {_THING}"
    rf"|(?:^\W{{0,4}}|\(|my )second (?:choice|pick|guess)|runner-up"
    rf"|^\W{{0,4}}(?:my )?(?:previous|earlier|original|old|rejected) {_LABEL}(?=:)"
    rf"|seconda (?:scelta|{_THING} {_BEST})|{_THING} (?:meno \w+|peggiore|(?:precedente|scartata)(?=:)))"
)
LESSER_ANSWERS = [
    re.compile(rf"(?<!\w){_LESSER}(?::| {_IS}) {_OBJECT}"),
    re.compile(rf"{_SUBJECT} {_IS} (?:the |la (?:mia )?)?{_LESSER}"),
]
"""Worded like a verdict, but about an option that lost: `my second choice is D`, or `Previous answer: D`."""
_SECOND_CHOICE = r"(?:(?:my|the) (?:second[ -](?:choice|pick|guess|best)|runner-up|backup)|la (?:mia )?seconda scelta)"
SWITCH = re.compile(
    r"\b(?:go(?:ing)? with|choose|pick|prefer|take|(?:switch|chang)(?:e|ing)? to|scelgo|preferisco) "
    rf"(?:{_SECOND_CHOICE}\b|(?:the (?:latter|alternative|other one)|la seconda|quest'ultima)(?: instead)?(?! \w))"
    rf"|\b{_SECOND_CHOICE} (?:{_IS}|fits){_SURELY} (?:the |la )?(?:better|{_BEST})\b"
)
"""Takes up an option that lost, without naming it: `I will go with my second choice`."""
TURN = re.compile(r"^\W{0,4}(?:but|yet|(?:al)?though|still|ma|anche se|eppure)\b|\b(?:however|però|tuttavia)\b")
"""A word such as `but` or `however`, which turns against what came before."""
RECONSIDERING = re.compile(
    r"\b(?:wait|hold on|hang on|hmm+|actually|sorry|i meant?|reconsider\w*|re-?(?:check|read|examin|think)\w*"
    r"|double-check\w*|second (?:thoughts?|look)|reflection|closer|more (?:closely|carefully)|again|after all"
    r"|let(?: me|'s| us) (?:check|verify|look|think)|verifi\w+|controll\w+"
    r"|that said|having said|on the other hand|further|review\w*|revis\w+|detto (?:questo|ciò)|rilegg\w+|un momento"
    r"|edit|update|alternatively|aspetta|anzi|in realtà|ripens\w+|ricontroll\w+|\w+ndo(?:ci)? (?:meglio|bene)"
    r"|scusa(?:te)?|volevo dire|oppure)\b|^\W{0,4}(?:or|o)\b"
)
"""The reply goes back over what it has said."""


# Remarks on an option

PRAISE = re.compile(
    r"\b(?:correct|right|best|better|good|fine|perfect\w*|valid|possib\w+|plausible|acceptable|works?|fits?|satisf\w+"
    r"|(?:match|follow|continu|complet)\w*(?! (?:row|sentence|line) \d)|answer(?! \W)|choose|pick|prefer|go with"
    r"|too(?! \w)|as well|equally|could|might|maybe|perhaps|leaves|remains|left|need|required?|exactly"
    rf"|the (?:\w+ )?one|the only|(?<={MENTION} )instead(?! of)|winner|most sense|adatta"
    r"|corrett[ae]|giust[ae]|miglior[ei]|meglio|bene|valid[ae]|plausibil[ei]|funziona|segue|rispetta"
    r"|soddisfa|scelgo|preferisco|unica|anche|potrebbe|forse|resta|rimane|serve)\b"
    rf"|\b(?:only|solo|soltanto) {_OPTION}"
)
"""Speaks for an option. It is wide on purpose, since it can only cause an abstention."""
FAULT = re.compile(
    r"\b(?:no|lacks?|lacking|missing|without|omits?|repeats?|duplicates?|too \w+|errors?|mismatch\w*|instead of"
    r"|least|worst|weakest|odd|peggiore|meno|manca\w*|priva|senza|ripete|tropp[oa]|error[ei]|viola\w*)\b"
)
"""Speaks against an option."""
RUNNER_UP = re.compile(
    r"\b(?:distractors?|tempting|trap|(?:next|second)[ -]best|runner-up|only (?:looks|seems|appears)|distrattore)\b"
)
"""Calls an option a near miss."""
BARE_NEGATION = re.compile(r"\b(?:not|non?|never|without|senza)\b|n't\b")
DOUBLE_NEGATION = re.compile(
    r"(?:\b(?:not|no|nothing|never|cannot|non|senza|nessun)|n't) (?:\w+ ){0,2}?"
    r"(?:break\w*|violat\w+|wrong|errors?|problems?|issues?|flaws?|mistakes?|(?:rule|ruled) (?:\S+ )?out|exclud\w+"
    r"|viola\w*|error[ei]|problem[ai]|difett[oi]|esclud\w+)\b|\bwhy not\b"
)
"""Speaks for an option by denying a fault: `does not break the rule`, or `cannot be ruled out`."""
CONTRAST = re.compile(r"\b(?:unlike|not|than|instead|compared|a differenza|rispetto)\b")
"""Shows that an option is named only for contrast."""
POINTING = re.compile(r"\b(?:in|of|at|like|to|di|come|nella|della|dell'|nell') ?$")
"""The word before an option that is only pointed at: `as in B`."""
OFFERING = re.compile(
    r"(?:\b(?:it's|it is|that's|leaves|leaving|i meant?|answer to|correction|resta|rimane|volevo dire)"
    r"|^\W{0,4}(?:(?:but|no|wait|actually|anzi|scusa(?:te)?|è|mi correggo)\W{0,3})+):? ?$"
)
"""The words before an option that ends its clause and is offered as the answer: `that leaves B`."""
SET_ASIDE = re.compile(r"\b(?:not|non|unlike|than|over|instead of|invece d\w+'?|a differenza d\w+'?) ?$")
"""The words before an option that loses to another: `instead of B`."""


# Remarks in a clause that names no option

FAULT_OF_IT = re.compile(rf"^\W{{0,4}}(?:but|however|yet),? (?:it|its)(?: \w+){{0,3}}? ?(?:{NEGATION.pattern})")
"""Speaks against the option that was named last: `but it does not agree`."""
PRAISE_OF_IT = re.compile(rf"^\W{{0,4}}(?:it|its|this|that|which|questa|quindi)(?: \w+){{0,3}}? {PRAISE.pattern}")
"""Speaks for the option that was named last: `it fits`."""
UNCERTAINTY = re.compile(r"\b(?:sure|certain|confident|sicur[oa]|cert[oa])\b")
"""Shows that the clause is about the reply's confidence, and not about an option."""
ABOUT_OTHERS = re.compile(r"\b(?:others?|rest|remaining|distractors|altr[ei]|restanti)\b")
"""Shows that the clause is about the other options."""
