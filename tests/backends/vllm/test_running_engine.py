import asyncio
from types import SimpleNamespace

from fanshot.backends.vllm.running_engine import RunningEngine


async def test_vllm_stops_reading_outputs_before_its_engine_ends():
    """Otherwise it reports an engine that is killed on purpose as a failure."""
    handler = asyncio.Future()
    was_cancelled = []
    engine = RunningEngine(ranks=1)
    engine.llm = SimpleNamespace(output_handler=handler, shutdown=lambda timeout: was_cancelled.append(handler.done()))
    await engine.close()
    assert was_cancelled == [True]
