import asyncio
import base64
import gzip
import json
import re
from dataclasses import replace

from scripted import Scripted, items_of, run_study

from fanshot.engine import open_run
from fanshot.engine.study import ONE_REPLY


class Verbose(Scripted):
    async def complete(self, call):
        return replace(await super().complete(call), text="start" + "." * 9992 + "end")


def test_a_large_run_shows_a_sample_with_each_prefix_once_and_long_replies_cut(tmp_path):
    prefix = "shared words " * 500
    items = items_of([prefix + "FAIL", *(f"{prefix}{number}" for number in range(300))])
    asyncio.run(run_study(tmp_path, ONE_REPLY, items, Verbose()))
    page = open_run(tmp_path).report().read_text()

    content = json.loads(re.search(r'id="replies">(.*?)</script>', page)[1])
    [cell], [shelf] = content["cells"], content["shelves"]
    rows, spans = (json.loads(gzip.decompress(base64.b64decode(packed))) for packed in (cell["rows"], shelf))
    assert [row["outcome"] for row in rows] == ["error"] + ["answered"] * 199
    assert re.fullmatch(r"start\.+\n\[… 2,000 characters left out …\]\n\.+end", rows[1]["text"])
    assert len(json.dumps(spans)) < 3 * len(prefix)
    assert "answered 300 of 301" in page
