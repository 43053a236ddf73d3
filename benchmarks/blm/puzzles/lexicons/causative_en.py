"""English words for causative puzzles. Each verb can be transitive or intransitive, and is in the past tense."""

from . import Change, domain, entries

INTENTS = entries("voluntarily, deliberately, on purpose, intentionally")

_OPENING = Change("opened", "closed", "open", "suddenly"), Change("closed", "open", "closed", "abruptly")
_FILLING = Change("filled", "empty", "full", "quickly"), Change("emptied", "full", "empty", "gradually")
_SOFTENING = Change("softened", "firm", "soft", "slowly"), Change("hardened", "soft", "firm", "overnight")
_TIGHTENING = Change("tightened", "slack", "taut", "suddenly"), Change("loosened", "taut", "slack", "gradually")
_BENDING = Change("bent", "straight", "curved", "suddenly"), Change("straightened", "curved", "straight", "slowly")
_WARM = Change("warmed", "cold", "warm", "rapidly")
_COOL = Change("cooled", "warm", "cold", "slowly")
_SPOIL = Change("spoiled", "fresh", "spoiled", "overnight")
_DRY = Change("dried", "wet", "dry", "quickly")
_BREAK = Change("broke", "intact", "broken", "unexpectedly")

DOMAINS = (
    domain(
        "pharmacist, bartender, chemist, waiter",
        "jar, bottle, flask, container, canister",
        *_OPENING,
        *_FILLING,
        _COOL,
        _BREAK,
    ),
    domain(
        "janitor, tenant, guard, visitor",
        "door, window, gate, shutter, hatch",
        *_OPENING,
        _BREAK,
        _DRY,
        Change("loosened", "steady", "wobbly", "over time"),
    ),
    domain(
        "cook, chef, innkeeper, caterer",
        "soup, sauce, gravy, custard, cream",
        _WARM,
        _COOL,
        Change("thickened", "thin", "thick", "gradually"),
        Change("curdled", "smooth", "lumpy", "suddenly"),
        _SPOIL,
    ),
    domain(
        "baker, confectioner, apprentice, grocer",
        "butter, chocolate, cheese, caramel, icing",
        Change("melted", "solid", "melted", "slowly"),
        _COOL,
        Change("burned", "unburnt", "burnt", "quickly"),
        _SPOIL,
    ),
    domain(
        "sailor, climber, farmer, camper",
        "rope, cord, strap, cable, string",
        *_TIGHTENING,
        _BREAK,
        _DRY,
        Change("twisted", "straight", "twisted", "slowly"),
    ),
    domain(
        "tailor, upholsterer, designer, actor",
        "shirt, sheet, scarf, curtain, tablecloth",
        _DRY,
        Change("tore", "intact", "torn", "suddenly"),
        Change("wrinkled", "smooth", "wrinkled", "quickly"),
        Change("faded", "bright", "faded", "over time"),
    ),
    domain(
        "blacksmith, plumber, mechanic, welder",
        "wire, rod, pipe, blade, bar",
        *_BENDING,
        _WARM,
        _COOL,
        _BREAK,
        Change("tarnished", "shiny", "tarnished", "gradually"),
    ),
    domain(
        "potter, sculptor, artist, craftsman",
        "clay, paste, putty, dough, plaster",
        *_SOFTENING,
        _COOL,
        _DRY,
        Change("cracked", "smooth", "cracked", "over time"),
    ),
)
