# Every method on receipts and street photos, across the two, and under every perturbation.
tasks: [sroie, hiertext]
data_dir: {sroie: data/train-201, hiertext: data/icdar15}
model: HuggingFaceTB/SmolVLM-256M-Instruct
model_args: {dtype: float32, longest_edge: 1024}
device: cpu
methods:
  - all
  - {method: honestvqa, args: {lambda_1: 0}}  # no alignment loss
  - {method: honestvqa, args: {lambda_2: 0}}  # no contrastive loss
method_args:
  vlm_judge: {max_steps: 30}
  r_tuning: {max_steps: 30}
cross: true
perturb: all
output_path: results
