from unittest import mock

from hypothesis import given
from hypothesis import strategies as st

from fanshot.engine import keys as index
from fanshot.engine.keys import KeyIndex, key_array

# NumPy's byte strings are careless about zeros at either end.
keys = st.builds(lambda first, last: first + bytes(30) + last, *[st.sampled_from([b"\0", b" ", b"a", b"\xff"])] * 2)


@given(st.lists(st.lists(st.tuples(keys, st.integers(0, 1 << 40)), max_size=4)), st.lists(keys))
def test_it_behaves_as_a_dict(updates, sought):
    ours, plain = KeyIndex(), {}
    with mock.patch.object(index, "_MIN_MERGED_KEYS", 3):
        for entries in updates:
            ours.update(entries)
            plain.update(entries)
            assert list(map(ours.get, sought)) == list(map(plain.get, sought))
    assert ours.get_each(key_array(sought)).tolist() == [plain.get(key, -1) for key in sought]
    assert dict(zip(*(column.tolist() for column in ours.entries()), strict=True)) == plain
