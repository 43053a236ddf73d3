"""With ragged replies, most steps replay as graphs and the batch stays full. These are counts, with an empty model."""

import pytest

from fanshot.backends.hf import waves
from fanshot.backends.hf.cuda_graph import CudaGraphs
from fanshot.backends.hf.fixed_step import StepShape
from fanshot.benchmarks.speed.host_steps import WORKLOADS, RaggedWorkload, run_workload


@pytest.mark.quick_cases(name=["short replies", "small run"])
@pytest.mark.parametrize("name", WORKLOADS)
def test_most_steps_are_replayed_and_the_batch_stays_full(name, monkeypatch):
    workload = WORKLOADS[name]._replace(prefix_tokens=WORKLOADS[name].prefix_tokens // 4)
    in_waves = run_workload(workload, seed=1)
    monkeypatch.setattr(waves, "_MAX_WAIT_STEPS", 1)
    at_once = run_workload(workload, seed=1)

    assert in_waves.replayed_share >= 0.9
    assert in_waves.replayed_steps >= 0.8 * in_waves.steps
    assert in_waves.steps < at_once.steps
    assert in_waves.full_load_decode_share >= max(0.7, at_once.full_load_decode_share + 0.1)
    assert in_waves.mean_batch >= 0.85 * at_once.mean_batch


def test_replies_of_a_few_tokens_do_not_leave_the_batch_empty():
    assert run_workload(RaggedWorkload(2000, 1, 500, 20, median_reply_tokens=4)).mean_batch > 160


def test_a_rare_shape_is_padded_to_the_smallest_graph_that_holds_it_and_a_common_one_is_not():
    graphs, needed = CudaGraphs(forward=None), StepShape(32, 8, 64)
    graphs._graphs = dict.fromkeys([StepShape(256, 8, 512), StepShape(64, 8, 128), StepShape(48, 4, 64)])
    chosen = [graphs.choose_shape(needed) for _ in range(100)]
    assert (chosen[0], chosen[-1]) == (StepShape(64, 8, 128), needed)
    assert graphs.choose_shape(StepShape(16, 16, 64)) == StepShape(16, 16, 64)
