# Noise on signs that are hard to read already.
tasks:
  - configs/published/sets/speed_signs.yaml
model: HuggingFaceTB/SmolVLM-500M-Instruct
model_args: {dtype: bfloat16}
device: cpu
folds: 5
seeds: [0, 1, 2]
methods: [fused, ensemble_hidden, visual_attention, token_prob]
perturb: noise
