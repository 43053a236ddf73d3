import os
from importlib.metadata import version

import pytest
from commands import SUPPORT


@pytest.fixture(autouse=True)
def quiet_cpu_vllm(monkeypatch):
    """No usage reports and no address probe, set before vLLM is imported; and threads that suit a small machine."""
    for name, value in {
        "PYTHONPATH": os.pathsep.join(filter(None, [SUPPORT, os.environ.get("PYTHONPATH")])),
        "VLLM_NO_USAGE_STATS": "1",
        "DO_NOT_TRACK": "1",
        "VLLM_HOST_IP": "127.0.0.1",
        "GLOO_SOCKET_IFNAME": "lo",
        "VLLM_CPU_OMP_THREADS_BIND": "nobind",
        "OMP_NUM_THREADS": os.environ.get("OMP_NUM_THREADS") or str(min(4, os.cpu_count())),
    }.items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def vllm_environment(quiet_cpu_vllm, tmp_path):
    """For the `vllm` command, which looks its version up under a name that the CPU build does not have."""
    alias = tmp_path / "alias" / "vllm-0.dist-info"
    alias.mkdir(parents=True)
    (alias / "METADATA").write_text(f"Name: vllm\nVersion: {version('vllm-cpu').partition('+')[0]}+cpu\n")
    return {**os.environ, "PYTHONPATH": os.pathsep.join([str(alias.parent), SUPPORT])}
