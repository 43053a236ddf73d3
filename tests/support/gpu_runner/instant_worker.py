"""A vLLM worker that stands for an infinitely fast GPU, so that only the host's work is left to measure."""

import numpy as np
import torch
from triton.runtime.interpreter import InterpretedFunction
from vllm.v1.attention.backend import MultipleOf
from vllm.v1.attention.backends.cpu_attn import CPUAttentionBackend
from vllm.v1.outputs import LogprobsLists, LogprobsTensors, ModelRunnerOutput
from vllm.v1.worker.cpu_worker import CPUWorker

TOKEN = 7


class InstantWorker(CPUWorker):
    """Lets the real model runner take in and drop each request, but launches no kernel and runs no model."""

    def init_device(self):
        InterpretedFunction.run = lambda *arguments, **keywords: None
        # FlashAttention takes these sizes. The CPU's attention, which takes fewer, never runs here.
        CPUAttentionBackend.get_supported_kernel_block_sizes = lambda *arguments, **keywords: [MultipleOf(16)]
        super().init_device()
        self.prompts = {}

    def execute_model(self, scheduler_output):
        runner = self.model_runner
        runner.finish_requests(scheduler_output)
        runner.add_requests(scheduler_output)
        runner.update_requests(scheduler_output)
        runner.block_tables.apply_staged_writes()

        for request_id in scheduler_output.finished_req_ids:
            self.prompts.pop(request_id, None)
        for request in scheduler_output.scheduled_new_reqs:
            self.prompts[request.req_id] = request
        self.step = scheduler_output
        if not scheduler_output.total_num_scheduled_tokens:
            return ModelRunnerOutput(req_ids=[])
        return None

    def sample_tokens(self, grammar_output):
        """Answer each request whose prompt is done with one token, and with the log-probabilities that it asks for."""
        states = self.model_runner.req_states
        output = ModelRunnerOutput(req_ids=list(self.step.num_scheduled_tokens))
        scored_tokens = np.zeros((len(output.req_ids), 9), np.int32)
        for row, request_id in enumerate(output.req_ids):
            request = self.prompts[request_id]
            computed_tokens = states.num_computed_tokens_np[states.req_id_to_index[request_id]]
            if computed_tokens + self.step.num_scheduled_tokens[request_id] < request.prompt_len:
                output.sampled_token_ids.append([])
                continue

            output.sampled_token_ids.append([TOKEN])
            asked = request.sampling_params.logprob_token_ids or []
            scored_tokens[row, 1 : 1 + len(asked)] = asked
            if request.sampling_params.prompt_logprobs is not None:
                output.prompt_logprobs_dict[request_id] = _prompt_logprobs(request)

        logprobs = np.zeros(scored_tokens.shape, np.float32)
        output.logprobs = LogprobsLists(scored_tokens, logprobs, np.ones(len(logprobs), np.int64))
        return output


def _prompt_logprobs(request):
    tokens = torch.tensor(request.prompt_token_ids[request.sampling_params.prompt_logprob_start + 1 :])
    return LogprobsTensors(tokens[:, None], torch.zeros(len(tokens), 1), torch.ones_like(tokens))
