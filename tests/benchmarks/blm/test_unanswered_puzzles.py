"""A puzzle or a try with no reply is neither right nor wrong."""

from in_memory import page_in_memory

from fanshot.benchmarks.blm.report.page import blm_page
from fanshot.benchmarks.blm.study import STUDY
from fanshot.engine.errors import ContextOverflowError


async def page_of(design, answer):
    return await page_in_memory(blm_page, STUDY, design.items(), design.config, design.draws, {"m": answer})


async def test_shortcuts_are_compared_on_the_answered_puzzles(design_of):
    def right_where_it_fits(item, texts):
        if int(item.id.rpartition("/")[2]) > 10:
            raise ContextOverflowError("It does not fit.")
        return item.data["gold"]

    finding = (await page_of(design_of(items=40), right_where_it_fits)).findings[1]
    assert finding.headline == "Above the shortcuts, on the answered puzzles"
    assert "has 10 of 10 right" in finding.detail


async def test_a_guesser_gets_only_the_tries_that_the_model_got(design_of):
    def wrong_and_then_cut_short(item, texts):
        if len(texts) > 1:
            raise ContextOverflowError("It does not fit.")
        return next(letter for letter in "AB" if letter != item.data["gold"])

    finding = (await page_of(design_of(dialogue=True), wrong_and_then_cut_short)).findings[-1]
    assert "blind guesses would reach 0%, and guesses led by a surface cue 0%" in finding.detail
