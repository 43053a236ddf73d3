"""The results table is written whatever the journal holds."""

import pyarrow as pa

from fanshot.engine.store.results import _as_batch


def test_a_stored_value_that_its_column_cannot_hold_costs_that_cell():
    schema = pa.schema({"text": pa.string(), "output_tokens": pa.int64()})
    rows = [{"text": "a", "output_tokens": 2**63}, {"text": "b\ud83d", "output_tokens": 7}]
    assert _as_batch(rows, schema).to_pydict() == {"text": ["a", "b\\ud83d"], "output_tokens": [None, 7]}
