"""A list of messages is read alike from a program's list and from a data frame."""

import pandas as pd
import pytest
from scripted import Scripted

from fanshot.engine import run_prompts


@pytest.mark.parametrize(
    ("role", "content", "status"),
    [("User", "Hi", "ok"), ("user", 42, "ok"), ("user", 1.5, "ok"), ("user", True, "error"), ("usr", "Hi", "error")],
)
def test_a_list_and_a_frame_agree(tmp_path, role, content, status):
    conversations = [[{"role": role, "content": content}], [{"role": "user", "content": "Hello"}]]
    listed = run_prompts(Scripted(), conversations, out=tmp_path / "list", progress=False)
    framed = run_prompts(Scripted(), pd.DataFrame({"messages": conversations}), out=tmp_path / "frame", progress=False)
    assert listed.select(["status", "key"]).to_pylist() == framed.select(["status", "key"]).to_pylist()
    assert listed["status"].to_pylist() == [status, "ok"]
