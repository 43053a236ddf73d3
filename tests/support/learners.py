"""Scripted subjects for the equivalence study, as the backend `learner:`. They know only what the conversation says."""

import re
from collections import Counter
from itertools import combinations
from random import Random

from scripted import Scripted

from fanshot.engine import Reply


def trial(text):
    """Return the sample word and the options of a trial's prompt."""
    sample, options = re.search(r"Word: (.+)\. Options: (.+)\. Reply", text).groups()
    return sample, options.split(" or ")


def _lessons(texts):
    """Yield the sample, the options, and the options that may still be right, for each trial that got feedback."""
    for asked, said, feedback in zip(texts[::2], texts[1::2], texts[2::2], strict=False):
        sample, options = trial(asked)
        if feedback.startswith("Great!"):
            yield sample, options, set(options) & {said}
        elif feedback.startswith("Wrong"):
            yield sample, options, set(options) - {said}


def _possible_answers(texts):
    """Map each sample and set of options to the answers that the feedback has not ruled out."""
    possible = {}
    for sample, options, remaining in _lessons(texts):
        key = (sample, frozenset(options))
        possible[key] = possible.get(key, remaining) & remaining

    # Where each sample has an answer of its own, an answer that is known for one is ruled out for the others.
    sample_counts = Counter(options for _, options in possible)
    for (sample, options), (other_sample, other_options) in combinations(list(possible) * 2, 2):
        one_answer_each = options == other_options and sample_counts[options] <= len(options)
        other_answers = possible[other_sample, other_options]
        if one_answer_each and sample != other_sample and len(other_answers) == 1:
            possible[sample, options] -= other_answers
    return possible


def first_option(texts, rng):
    """Pick the first option, whatever the feedback was."""
    _, options = trial(texts[-1])
    return options[0]


def forward_only(texts, rng):
    """Pick the sample itself if it is an option, or else what was rewarded for that sample, or else guess."""
    sample, options = trial(texts[-1])
    if sample in options:
        return sample

    remaining = _possible_answers(texts).get((sample, frozenset(options)))
    return rng.choice(sorted(remaining or options))


def ideal(texts, rng):
    """Follow the learned pairs in either direction, and from word to word."""
    sample, options = trial(texts[-1])
    pairs_cross_classes = "does not go" in texts[0]
    in_samples_class = _classes_from(sample, texts, pairs_cross_classes)
    known = [word for word in options if word in in_samples_class]
    if not known:
        return forward_only(texts, rng)

    if in_samples_class[known[0]] != pairs_cross_classes:
        return known[0]
    others = [word for word in options if word != known[0]]
    return others[0]


def _classes_from(sample, texts, pairs_cross_classes):
    """Map each word that learned pairs connect with the sample to whether it is in the sample's class."""
    pairs = [(word, *answers) for (word, _), answers in _possible_answers(texts).items() if len(answers) == 1]
    pairs += [(end, start) for start, end in pairs]

    in_samples_class = {sample: True}
    queue = [sample]
    for word in queue:
        for start, end in pairs:
            if start == word and end not in in_samples_class:
                in_samples_class[end] = in_samples_class[word] != pairs_cross_classes
                queue.append(end)
    return in_samples_class


def mute(texts, rng):
    """Say nothing."""
    return ""


LEARNERS = {"first-option": first_option, "forward-only": forward_only, "ideal": ideal, "mute": mute}


class Learner(Scripted):
    """A backend that answers with the function that `LEARNERS` has for its name."""

    async def complete(self, call):
        await super().complete(call)
        learner = LEARNERS[self.identity["name"]]
        texts = [message.text for message in call.request.messages]
        answer = learner(texts, Random(call.seed))
        return Reply(answer, "stop", len(call.tokens), 0, 1)
