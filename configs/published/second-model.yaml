# The smaller model gives a second opinion.
tasks:
  - configs/published/sets/sroie.yaml
  - configs/published/sets/icdar15.yaml
  - configs/published/sets/chartqa.yaml
  - configs/published/sets/funsd.yaml
  - configs/published/sets/wildreceipt.yaml
  - configs/published/sets/speed_signs.yaml
  - configs/published/sets/handwriting.yaml
model: HuggingFaceTB/SmolVLM-500M-Instruct
model_args: {dtype: bfloat16}
device: cpu
folds: 5
seeds: [0, 1, 2]
methods: cross_model
method_args:
  cross_model: {model: HuggingFaceTB/SmolVLM-256M-Instruct}
