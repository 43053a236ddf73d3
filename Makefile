PYTHON ?= python3
BIN := .venv/bin
VLLM := build/vllm
OPENVINO := build/openvino
SOURCES := backends benchmarks cli engine
# uv does not read pip's settings, and this one may point at a CPU build of torch.
FIND_LINKS = $(or $(PIP_FIND_LINKS),$(shell $(BIN)/pip config get global.find-links 2>/dev/null))

.PHONY: install demo lint format test test-exhaustive test-ray test-slow test-vllm install-vllm-newest test-vllm-newest vllm-host bills bench bench-lm-eval bench-all gpu-kit gpu-check labels int8-accuracy scale endurance

install: .venv/installed

# Bytecode is left to the first import, since most of these packages' modules are never used.
# Unless that import may keep it, every process that the tests start compiles torch again.
unexport PYTHONDONTWRITEBYTECODE

.venv/installed: pyproject.toml constraints.txt fanshot/__init__.py
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile --constraint constraints.txt --editable '.[local,ray,dev]'
	touch $@

$(VLLM)/installed: .venv/installed tests/vllm/requirements.txt tests/vllm/excludes.txt
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python $(VLLM)
	$(BIN)/uv pip install --quiet --no-compile --python $(VLLM)/bin/python $(addprefix --find-links=,$(FIND_LINKS)) \
		--excludes tests/vllm/excludes.txt --requirements tests/vllm/requirements.txt --editable .
	touch $@

# Only slow tests and benchmarks need lm-eval beside vLLM.
$(VLLM)/lm-eval-installed: $(VLLM)/installed
	$(BIN)/uv pip install --quiet --no-compile --python $(VLLM)/bin/python 'lm-eval[hf]'
	touch $@

# Without their dependencies, the makers' packages come with no telemetry.
$(OPENVINO)/installed: .venv/installed benchmarks/speed/cpu_peers/openvino-requirements.txt
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python $(OPENVINO)
	$(BIN)/uv pip install --quiet --no-compile --python $(OPENVINO)/bin/python --no-deps \
		--requirements benchmarks/speed/cpu_peers/openvino-requirements.txt --editable .
	touch $@

demo: install
	$(BIN)/fanshot flare --model hf:HuggingFaceTB/SmolLM2-135M-Instruct --out runs/demo \
		--languages first,dyck-2-3 --encodings many-one --prompts immediate --tests 20

# mypy and import-linter need the folders laid out as they install: under fanshot/.
lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	mkdir -p build/types/fanshot
	for folder in $(SOURCES); do ln -sfn ../../../$$folder build/types/fanshot/$$folder; done
	ln -sf ../../../fanshot/__init__.py build/types/fanshot/
	MYPYPATH=build/types $(BIN)/mypy --strict -p fanshot
	cd build/types && $(abspath $(BIN))/lint-imports $(abspath pyproject.toml)

format: install
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

PYTEST = OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal
# These tests have targets of their own, below.
ELSEWHERE = (ray or vllm or slow)

test: install
	$(PYTEST) -m "not exhaustive and not $(ELSEWHERE)"

test-exhaustive: install
	$(PYTEST) -m "exhaustive and not $(ELSEWHERE)"

# Ray probes addresses beyond the machine unless it is stopped, so it gets a network that has only loopback.
ISOLATED = unshare --map-root-user --net $(BIN)/python tests/support/isolated.py

test-ray: install
	OMP_NUM_THREADS=1 $(ISOLATED) $(BIN)/pytest -m ray tests/backends/ray

scale: install
	$(ISOLATED) $(BIN)/python tests/support/scale.py $(PARTS)

SEEDS ?= 5

endurance: install
	$(BIN)/python tests/support/endurance.py $(SEEDS)

bills: install
	$(BIN)/python tests/support/bills.py

# vLLM's fastest settings on a small CPU: compiled, in one process, and on the same threads as everything else.
FLARE_DATA ?= published
THREADS ?= 2
DTYPE ?= auto
BENCH = OMP_NUM_THREADS=$(THREADS) VLLM_CPU_OMP_THREADS_BIND=nobind VLLM_ENABLE_V1_MULTIPROCESSING=0 \
	$(BIN)/fanshot bench --data $(FLARE_DATA)
WITH_VLLM = --vllm $(VLLM)/bin/python --engine-arg max_num_batched_tokens=1024 \
	--engine-arg kv_cache_memory_bytes=2147483648 --engine-arg gpu_memory_utilization=0.2
WITH_OPENVINO = --openvino $(OPENVINO)/bin/python
WITH_LLAMA_CPP = $(addprefix --llama-cpp=,$(shell command -v llama-server))

bench: $(VLLM)/installed $(OPENVINO)/installed $(if $(MMLU),bench-lm-eval)
	$(BENCH) --part host --encoding one-many-5 --tests 100
	$(BENCH) --dtype $(DTYPE) --tests 24 $(WITH_OPENVINO) $(WITH_LLAMA_CPP) $(WITH_VLLM)
	$(BENCH) --dtype $(DTYPE) --tests 48 --max-tokens 64 $(WITH_OPENVINO)
	$(BENCH) --dtype int8 --shape Qwen2.5-1.5B --layers 14 --shots 30 --tests 8 $(WITH_OPENVINO)
	$(BENCH) --dtype $(DTYPE) --part vllm --tests 48 --max-tokens 64 $(WITH_VLLM) --engine-arg enforce_eager

TIME_LM_EVAL = OMP_NUM_THREADS=$(THREADS) VLLM_CPU_OMP_THREADS_BIND=nobind $(1)/python tests/support/lm_eval_speed.py $(MMLU) $(GSM8K)

bench-lm-eval: $(VLLM)/lm-eval-installed
	$(call TIME_LM_EVAL,$(BIN))
	$(call TIME_LM_EVAL,$(VLLM)/bin) --peer vllm

# vLLM is a yardstick only if `make test-vllm` or `make bench` has installed it.
bench-all: install
	OMP_NUM_THREADS=$(THREADS) VLLM_CPU_OMP_THREADS_BIND=nobind $(BIN)/python -m fanshot.benchmarks.speed.waits \
		$(addprefix --vllm=,$(wildcard $(VLLM)/bin/python)) $(OPTIONS)

# These two install nothing, since a GPU machine may be offline. A PYTHON that is given overrides the one in .venv.
GPU_PYTHON = $(or $(if $(filter file,$(origin PYTHON)),$(wildcard $(BIN)/python)),$(PYTHON))
PROCESSOR ?= x86_64

gpu-kit:
	$(PYTHON) -P benchmarks/speed/gpu_check/kit.py gather '$(PYTHON_VERSION)' $(PROCESSOR) $(WITH)

gpu-check:
	$(GPU_PYTHON) -P benchmarks/speed/gpu_check/kit.py run $(OPTIONS)

labels: install
	OMP_NUM_THREADS=$(THREADS) $(BIN)/python tests/support/labels.py $(BANKING77)

int8-accuracy: install
	OMP_NUM_THREADS=$(THREADS) $(BIN)/python tests/support/int8_accuracy.py $(MMLU)

test-vllm: $(VLLM)/installed
	OMP_NUM_THREADS=1 $(VLLM)/bin/pytest --numprocesses 2 --dist worksteal -m "vllm and not slow" tests/vllm

test-slow: install $(VLLM)/lm-eval-installed $(OPENVINO)/installed
	OMP_NUM_THREADS=1 $(BIN)/pytest -m "slow and not vllm"
	OMP_NUM_THREADS=1 $(VLLM)/bin/pytest -m "slow and vllm" tests/vllm

# The makers' wheel is for CUDA. With Triton's interpreter and tests/support/gpu_runner/, it runs on a CPU.
NEWEST := build/vllm-newest
ON_NEWEST = PYTHONPATH=$(abspath $(NEWEST)):$(abspath tests/support/gpu_runner) VLLM_CACHE_ROOT=$(abspath $(NEWEST))/cache \
	OMP_NUM_THREADS=1 VLLM_CPU_OMP_THREADS_BIND=nobind
NEWEST_TESTS := test_arguments.py test_block_hashes.py test_gpu_runner.py test_shared_attention_cuda.py

install-vllm-newest: $(VLLM)/installed
	$(BIN)/uv pip install --quiet --no-compile --python $(VLLM)/bin/python --upgrade --no-deps --target $(NEWEST) \
		vllm $(shell grep '^triton==' constraints.txt)

test-vllm-newest: install-vllm-newest
	$(ON_NEWEST) $(VLLM)/bin/pytest -m vllm $(addprefix tests/vllm/,$(NEWEST_TESTS))

vllm-host: install-vllm-newest
	$(ON_NEWEST) $(VLLM)/bin/python tests/support/vllm_host.py $(OPTIONS)
