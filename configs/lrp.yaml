# The LRP paper's tables 1 and 2 and figures 2 and 3, on a GPU. docs/papers.md says where this departs from it.
#   harness run --config configs/lrp.yaml
#   harness run --config configs/lrp.yaml --model google/gemma-3-12b-it
tasks: lrp
model: Qwen/Qwen2.5-VL-7B-Instruct
gen_kwargs: {max_new_tokens: 128}
gemini: all
methods:
  - token_prob
  - ask_calibration
  - self_consistency
  - prompt_abstain
  - vlm_judge
  - r_tuning
  - svar
  - contextual_lens
  - concat_attention
  - concat_hidden
  - visual_attention
  - ensemble_attention
  - ensemble_hidden
cross: true
perturb: all
