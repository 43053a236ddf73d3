"""Checking that the learners' scores do not come from who was picked to be tested.

A model may link some words before it is taught anything. It then passes the criterion most easily where the classes
suit those links, and there the links also give it symmetry. Over all instances the links help as often as they hurt,
so the check takes in the instances that were not tested, by what their own replies show.
"""

from ....engine.report.stats import binomial_tail
from ..outcomes import Group, Instance

_STRICT_LEVEL = 0.01
"""The level of significance at which a model is taken to keep its wrong first guesses."""


def gains_of_all(group: Group, relation: str) -> list[int]:
    """Return each instance's gain over chance in a derived relation.

    An untested instance is at chance, except in a direction that rests on words which it links against the classes.
    There all its probes count as wrong.
    """
    design = group.design
    directions = design.directions(relation)
    all_wrong = group.gain([False] * design.classes**2)
    keeps_first_guesses = _keeps_wrong_first_guesses(group)

    gains = []
    for instance in group.instances:
        if instance.probes:
            gains.append(group.gain(instance.results(directions)))
            continue
        opposed = _opposed_directions(instance, keeps_first_guesses=keeps_first_guesses)
        failed = [direction for direction in directions if opposed.intersection(design.rests_on(direction))]
        gains.append(all_wrong * len(failed))
    return gains


def _opposed_directions(instance: Instance, *, keeps_first_guesses: bool) -> set[str]:
    """Return the trained directions in which the instance's replies show links against the classes."""
    opposed = set()
    for direction, answers in instance.criterion.items():
        is_reversed = all(answer is False for answer in answers)
        if is_reversed or (keeps_first_guesses and False in answers):
            opposed.add(direction)
    return opposed


def _keeps_wrong_first_guesses(group: Group) -> bool:
    """Check whether the directions that were not learned are clearly those that began with a wrong guess.

    If so, the model's own links decide what it fails to learn, and a single miss is a sign of such a link.
    """
    guesses = []
    for instance in group.instances:
        for direction, answers in instance.criterion.items():
            if False in answers:
                guesses.append(instance.first_guesses.get(direction))
    wrong = guesses.count(False)
    intelligible = wrong + guesses.count(True)
    return binomial_tail(wrong, intelligible, 1 - group.design.chance) < _STRICT_LEVEL
