PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint gpu results site install

demo: install
	$(BIN)/harness run --tasks demo --methods fast --limit 200 --folds 5

test: install
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The published study. docs/study.md says what data/ must hold.
PUBLISHED ?= transfer leave-one-out main receipts-by-company smaller-model second-model other-views zoom \
	perturbed-receipts perturbed-signs fine-tuned
SETS := $(basename $(notdir $(wildcard configs/published/sets/[a-z]*.yaml)))
SMALL := self_consistency,p_true,ask_calibration,prompt_abstain,svar,contextual_lens,prompt_probe,visual_attention
BUNDLE = $(BIN)/harness bundle bundles/$(1).zip --config configs/published/$(1).yaml --methods

results: install
	for name in $(PUBLISHED); do \
		$(BIN)/harness run --config configs/published/$$name.yaml --output_path build/study || exit; done
	for set in $(SETS); do $(BIN)/harness pack build/study --tasks $$set -o results/$$set.results.xz || exit; done
	$(call BUNDLE,main) $(SMALL)
	$(call BUNDLE,smaller-model) $(SMALL),ensemble_hidden --max_size 15
	$(call BUNDLE,receipts-by-company) token_prob
	$(call BUNDLE,perturbed-receipts) token_prob
	$(call BUNDLE,perturbed-signs) token_prob
	$(MAKE) site

site: install
	$(BIN)/harness leaderboard results --bundle bundles --output_path leaderboard
	$(BIN)/python -m benchmarks.published results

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
