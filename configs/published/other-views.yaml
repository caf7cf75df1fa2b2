# The model reads each image again, shifted and scaled. The signs are the quickest set to read.
tasks:
  - configs/published/sets/speed_signs.yaml
model: HuggingFaceTB/SmolVLM-500M-Instruct
model_args: {dtype: bfloat16}
device: cpu
folds: 5
seeds: [0, 1, 2]
methods: view_consistency
method_args:
  view_consistency: {views: 3}
