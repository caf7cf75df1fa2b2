# The fast methods with a second model.
tasks:
  - configs/published/sets/icdar15.yaml
  - configs/published/sets/wildreceipt.yaml
  - configs/published/sets/speed_signs.yaml
model: HuggingFaceTB/SmolVLM-256M-Instruct
model_args: {dtype: bfloat16}
device: cpu
folds: 5
seeds: [0, 1, 2]
methods: fast
