import asyncio
from dataclasses import replace

import pytest
import typer

from fanshot.benchmarks.speed.waits import __main__ as waits
from fanshot.benchmarks.speed.waits.cases import CASES
from fanshot.benchmarks.speed.waits.measuring import Bench, command

BY_NAME = {case.name: case for case in CASES}


def test_a_command_and_a_call_are_printed_with_the_worst_ratio_first(capsys):
    waits.main(["status", "py-run-prompts"], waits.Size.SMALL, repeats=1)
    rows = [line.strip("| ").split(" | ") for line in capsys.readouterr().out.splitlines()[2:]]
    assert {row[0] for row in rows} == {"status", "py-run-prompts"}

    ratios = [float(row[5].removesuffix("×")) for row in rows]
    assert ratios == sorted(ratios, reverse=True)
    for row, ratio in zip(rows, ratios, strict=True):
        assert ratio == pytest.approx(float(row[2].removesuffix(" s")) / float(row[4].removesuffix(" s")), rel=0.02)


def test_a_command_that_fails_gets_no_ratio():
    case = replace(BY_NAME["help"], fanshot=command("status nowhere"))
    outcome = asyncio.run(Bench(repeats=2, counts_cpu=False, vllm_python=None).measure(case, 1))
    assert (outcome.ratio, outcome.fanshot.seconds) == (None, [])
    assert "No run is recorded in nowhere" in outcome.fanshot.failure


def test_an_unknown_case_is_refused_with_the_known_ones():
    with pytest.raises(typer.BadParameter, match=r"'statsu'.*status"):
        waits.main(["statsu"])
