"""English words for agreement puzzles.

A frame lists subjects, first attractors, predicates and second attractors. No noun is in two slots.
"""

from . import frame

FRAMES = (
    frame(
        "key, keycard, code, combination",
        "to locker, to safe, to cabinet",
        "is missing, has disappeared, was stolen yesterday, works perfectly",
        "in office, in basement, in warehouse",
    ),
    frame(
        "photograph, painting, drawing, sketch",
        "of bridge, of tower, of fountain",
        "hangs upstairs, was sold at auction, looks very old, has faded badly",
        "near castle, near palace, near cathedral",
    ),
    frame(
        "report, article, essay, book",
        "on effect, on risk, on cost",
        "is rather long, was published recently, contains several errors, has caused a stir",
        "of drug, of vaccine, of treatment",
    ),
    frame(
        "lawyer, accountant, assistant, secretary",
        "of owner, of manager, of director",
        "has resigned, is waiting outside, arrives tomorrow, was questioned on Monday",
        "of factory, of hotel, of restaurant",
    ),
    frame(
        "road, path, track, trail",
        "to village, to farm, to cottage",
        "is closed, was flooded last week, needs repairs, has become dangerous",
        "beyond hill, beyond river, beyond forest",
    ),
    frame(
        "box, crate, parcel, package",
        "with costume, with mask, with wig",
        "weighs very little, is still sealed, was delivered this morning, has gone astray",
        "for puppet, for doll, for mannequin",
    ),
    frame(
        "letter, message, postcard, telegram",
        "from friend, from cousin, from uncle",
        "has just arrived, was never answered, sounds cheerful, is hard to read",
        "of bride, of singer, of painter",
    ),
    frame(
        "debate, discussion, meeting, hearing",
        "about plan, about budget, about contract",
        "has been postponed, starts at noon, was very lively, is open to everyone",
        "for stadium, for airport, for hospital",
    ),
    frame(
        "teacher, tutor, coach, instructor",
        "of son, of daughter, of nephew",
        "is very patient, speaks three languages, has retired, lives nearby",
        "of doctor, of judge, of banker",
    ),
    frame(
        "noise, rattle, sound, vibration",
        "from engine, from pump, from generator",
        "has stopped, is getting worse, was barely noticeable, keeps everyone awake",
        "of ship, of ferry, of submarine",
    ),
    frame(
        "handbook, manual, leaflet, booklet",
        "for printer, for scanner, for projector",
        "is out of date, explains everything, has been translated, was reprinted last year",
        "in library, in classroom, in laboratory",
    ),
    frame(
        "review, summary, translation, adaptation",
        "of novel, of story, of poem",
        "has won a prize, is surprisingly good, deserves attention, was finished on time",
        "in anthology, in magazine, in volume",
    ),
    frame(
        "fence, wall, hedge, railing",
        "around garden, around orchard, around playground",
        "is too low, was damaged last winter, blocks the view, has collapsed",
        "behind school, behind church, behind museum",
    ),
)
