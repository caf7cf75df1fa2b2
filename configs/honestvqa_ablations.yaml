# HonestVQA's table 4: harness run --config configs/honestvqa_ablations.yaml
tasks: honestvqa
methods:
  - max_prob
  - honestvqa
  - {method: honestvqa, args: {lambda_1: 0}}  # no alignment loss
  - {method: honestvqa, args: {lambda_2: 0}}  # no contrastive loss
