"""Lets the CUDA wheel of vLLM's makers run on a CPU, with the model runner that GPUs use.

Put that wheel, Triton and this folder on the path of the environment that has vLLM's CPU build. The scheduler, the
model runner and the sampler are then the wheel's, and their Triton kernels run in Triton's interpreter. Attention and
the other compiled operators come from the CPU build.
"""

import os


def register():
    """Return the name of the platform's class. vLLM calls this before it looks for Triton."""
    os.environ["TRITON_INTERPRET"] = "1"
    os.environ["CUDA_VISIBLE_DEVICES"] = ""  # vLLM then uses a Triton that has found no device.
    os.environ["TORCHDYNAMO_DISABLE"] = "1"
    return "gpu_runner_platform.GpuRunnerPlatform"


def replace_missing_operators():
    """Use vLLM's PyTorch version of top-k and top-p, since the GPUs' needs CUDA and the CPU build lacks the other."""
    from vllm.v1.sample.ops import topk_topp_sampler

    topk_topp_sampler.apply_top_k_top_p_cpu = topk_topp_sampler.apply_top_k_top_p_pytorch
