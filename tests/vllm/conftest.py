"""Fixtures for the tests that start a real vLLM on the CPU."""

import os
from importlib.metadata import version

import pytest
from commands import SUPPORT


@pytest.fixture(autouse=True)
def quiet_cpu_vllm(monkeypatch):
    """Turn off vLLM's usage reports and its address probe before it is imported, and limit its threads."""
    monkeypatch.setenv("PYTHONPATH", SUPPORT, prepend=os.pathsep)
    monkeypatch.setenv("VLLM_NO_USAGE_STATS", "1")
    monkeypatch.setenv("DO_NOT_TRACK", "1")
    monkeypatch.setenv("VLLM_HOST_IP", "127.0.0.1")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setenv("TORCHDYNAMO_DISABLE", "1")  # Else vLLM compiles a kernel for the first log-probabilities.
    monkeypatch.setenv("VLLM_CPU_OMP_THREADS_BIND", "nobind")
    if not os.environ.get("OMP_NUM_THREADS"):
        monkeypatch.setenv("OMP_NUM_THREADS", str(min(4, os.cpu_count())))


@pytest.fixture
def vllm_environment(quiet_cpu_vllm, tmp_path):
    """An environment for the `vllm` command, which looks up its version under a name that the CPU build lacks."""
    release = version("vllm-cpu").partition("+")[0]
    alias = tmp_path / "alias" / "vllm-0.dist-info"
    alias.mkdir(parents=True)
    (alias / "METADATA").write_text(f"Name: vllm\nVersion: {release}+cpu\n")
    return {**os.environ, "PYTHONPATH": os.pathsep.join([str(alias.parent), SUPPORT])}
