"""vLLM workers with shared attention that count the keys which they read, or that have a planted fault.

vLLM imports this module in its own processes, so the tests steer it through environment variables:

    WATCHED_STEPS  A file that gets a line for each step that only decodes: its keys, and the keys that were read.
"""

import os
from pathlib import Path

from fanshot.backends.vllm.shared_attention.cpu import CpuWorker
from fanshot.backends.vllm.shared_attention.split import Splitter


def replace_split(after):
    """Make `Splitter.split` hand each step and its passes to `after`."""
    split = Splitter.split

    def replacement(splitter, step, tokens):
        passes = split(splitter, step, tokens)
        after(step, passes)
        return passes

    Splitter.split = replacement


def note_keys_read(step, passes):
    if step.max_queries > 1:
        return
    read_keys = passes.shared.key_counts.sum() + passes.own.key_counts.sum()
    with Path(os.environ["WATCHED_STEPS"]).open("a") as steps:
        print(int(step.key_counts.sum()), int(read_keys), file=steps)


class Counting:
    def compile_or_warm_up_model(self):
        result = super().compile_or_warm_up_model()
        replace_split(note_keys_read)  # The steps of the start-up check do not count.
        return result


class CountingWorker(Counting, CpuWorker):
    pass


class FaultyWorker(CpuWorker):
    """Leaves out the last key of each shared prefix."""

    def compile_or_warm_up_model(self):
        replace_split(lambda step, passes: passes.shared.key_counts.sub_(1).clamp_(min=1))
        return super().compile_or_warm_up_model()


class CrashingWorker(CpuWorker):
    """Dies in the check, as a process does whose kernel has written out of bounds."""

    def compare(self, comparison):
        os._exit(1)
