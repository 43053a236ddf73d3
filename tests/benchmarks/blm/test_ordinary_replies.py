"""Replies that the reader's rules were not fitted to. They are model-written and model-labelled."""

import json
from collections import Counter
from pathlib import Path

from candidates import OPTIONS

from fanshot.benchmarks.blm.reading import read_answer


def test_an_ordinary_reply_is_mostly_read_and_never_misread():
    outcomes = Counter()
    for line in Path(__file__).with_name("ordinary_replies.jsonl").read_text(encoding="utf-8").splitlines():
        case = json.loads(line)
        letter = read_answer(case["reply"], OPTIONS).letter
        assert letter in (case["letter"], None), case["reply"]
        outcomes[letter is not None] += 1
    assert outcomes.total() == 40
    assert outcomes[True] >= 32
