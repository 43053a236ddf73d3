import pytest
from bills import MODELS, measure, twelve_cells
from hosted import GEMINI, HAIKU


@pytest.fixture(scope="module")
def items():
    return twelve_cells(["immediate"], 30)


@pytest.mark.quick_cases(name=[HAIKU, GEMINI])
@pytest.mark.parametrize("name", MODELS)
async def test_auto_bills_near_the_least_possible_and_near_its_plan(server, tmp_path, items, name):
    bills = await measure(server, tmp_path, name, items)
    assert 0.9 < bills.billed_usd / bills.least_usd <= 1.1
    assert bills.planned_usd == pytest.approx(bills.billed_usd, rel=0.1)
