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


async def test_a_closed_engine_is_not_shut_down_again_by_its_destructor():
    shutdowns = []
    llm = SimpleNamespace(shutdown=lambda timeout=None: shutdowns.append(timeout))
    engine = RunningEngine(ranks=1)
    engine.llm = llm
    await engine.close()
    llm.shutdown()  # This is all that vLLM's `__del__` does.
    assert len(shutdowns) == 1
