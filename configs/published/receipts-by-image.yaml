# Every receipt is tested once, though its shop may have been seen in fitting.
tasks: sroie
data_dir: data/train-201
model: HuggingFaceTB/SmolVLM-256M-Instruct
model_args: {dtype: float32, longest_edge: 1024}
device: cpu
methods:
  - fast
  - {method: honestvqa, args: {lambda_1: 0}}  # no alignment loss
  - {method: honestvqa, args: {lambda_2: 0}}  # no contrastive loss
folds: 5
output_path: results
