import pytest
from endurance import CODES, DAMAGE, PROVIDER, STUDIES, endure


@pytest.mark.quick_cases(study=["flare"])
@pytest.mark.parametrize("study", STUDIES)
def test_no_row_is_lost_doubled_or_changed(study, server, tmp_path):
    server.rules.validate = False
    assert set(+endure(study, 0, server, tmp_path)) == {*CODES, DAMAGE, PROVIDER}
