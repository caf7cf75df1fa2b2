PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint gpu results install

demo: install
	$(BIN)/harness run --tasks demo --methods fast --limit 200 --folds 5

test: install
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The published results and their site. docs/papers.md says what data/ must hold.
# The study comes first, since fine-tuning reuses the images that the same run has encoded.
PUBLISHED ?= study receipts-by-image receipts-by-company receipts-500m

results: install
	for name in $(PUBLISHED); do $(BIN)/harness run --config configs/published/$$name.yaml || exit; done
	$(BIN)/harness leaderboard results --output_path leaderboard

# The GPU tests and both benchmarks, on a random-weight model of Qwen2.5-VL-7B's size (17 GB on disk).
# GPU_MODEL may name a real checkpoint's folder instead, and GPU_SIZE=small tries the command on any machine.
GPU_SIZE ?= 7b
GPU_MODEL ?= build/random-qwen-$(GPU_SIZE)

gpu: install $(GPU_MODEL)
	$(BIN)/pytest -m gpu
	$(BIN)/python -m benchmarks.engine_speed --task demo --model_args pretrained=$(GPU_MODEL)
	$(BIN)/python -m benchmarks.capture_memory --model $(GPU_MODEL)

build/random-qwen-%: | install
	$(BIN)/python -m benchmarks.random_model qwen2_5_vl $* $@.partial
	mv $@.partial $@

install: .venv/.installed

# `dev` holds the extra `all`.
.venv/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@
