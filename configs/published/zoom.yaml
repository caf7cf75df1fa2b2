# The model reads a crop for each question, which takes longer than all the fast methods together.
tasks:
  - configs/published/sets/icdar15.yaml
  - configs/published/sets/chartqa.yaml
  - configs/published/sets/handwriting.yaml
model: HuggingFaceTB/SmolVLM-500M-Instruct
model_args: {dtype: bfloat16}
device: cpu
folds: 5
seeds: [0, 1, 2]
methods: zoom
