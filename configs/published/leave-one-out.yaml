# Each set is tested by fits on the six others. These fits are six times as large, so the slowest methods are left out.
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
methods: [
  grounded, ocr_only, ocr_agreement, fused, ensemble_hidden, visual_attention, prompt_probe, question_only, svar,
  contextual_lens, rauq, cocoa, self_consistency, token_prob, min_token_prob, sequence_prob, max_prob, entropy, p_true,
  ask_calibration, prompt_abstain,
]
cross: leave_one_out
