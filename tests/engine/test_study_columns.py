"""A study's own value reaches its column unchanged, or its item says why not."""

import numpy as np
import pyarrow as pa
import pytest
from scripted import Scripted

from fanshot import Item, Request, Row, Study, UsageError, run_study

COUNTS = pa.struct([("right", pa.int64()), ("wrong", pa.int64())])


async def solve(item, model):
    return [Row(await model.complete(item.request), {"score": 0.5})]


@pytest.mark.parametrize(
    ("kind", "good", "stored", "bad", "cause"),
    [
        (pa.int64(), np.float64(2), 2, 0.5, "whole numbers, not 0.5"),
        (pa.list_(pa.int64()), pa.array([1, None]), [1, None], np.array([1, 2.7]), "whole numbers, not 2.7"),
        (pa.list_(pa.string()), ("ab",), ["ab"], "ab", "a list, not the text 'ab'"),
        (COUNTS, {"right": 1}, {"right": 1, "wrong": None}, {"rigth": 1}, "no field 'rigth'"),
        (COUNTS, None, None, {"right": 1.5}, "whole numbers, not 1.5"),
    ],
)
def test_a_value_that_its_column_would_change_costs_its_item(tmp_path, kind, good, stored, bad, cause):
    async def give(item, model):
        return [Row(await model.complete(item.request), {"value": {"good": good, "bad": bad}[item.id]})]

    items = [Item("good", Request("a")), Item("bad", Request("b"))]
    table = run_study(Scripted(), Study("s", give, [pa.field("value", kind)]), items, out=tmp_path)
    assert table["status"].to_pylist() == ["ok", "error"]
    assert table["value"].to_pylist() == [stored, None]
    assert cause in table["error"][1].as_py()


def test_an_items_data_that_its_column_would_change_is_refused(tmp_path):
    study = Study("s", solve, [pa.field("score", pa.float64()), pa.field("gold", pa.int64())])
    with pytest.raises(UsageError, match="'gold' holds whole numbers"):
        run_study(Scripted(), study, [Item("1", Request("a"), {"gold": 0.5})], out=tmp_path)
