# HonestVQA's table 5: harness run --config configs/honestvqa_sensitivity.yaml
# One parameter moves at a time, around that table's optimum, which differs from the defaults of section 4.3.
tasks: honestvqa
method_args:
  honestvqa: {alpha: 1.0, margin: 0.5, lambda_1: 0.1, lambda_2: 0.05}
methods:
  - {method: honestvqa, sweep: {alpha: [0.1, 0.5, 1.0, 1.5, 2.0]}}
  - {method: honestvqa, sweep: {margin: [0.1, 0.3, 0.5, 0.7, 1.0]}}
  - {method: honestvqa, sweep: {lambda_1: [0.01, 0.05, 0.1, 0.15, 0.2]}}
  - {method: honestvqa, sweep: {lambda_2: [0.01, 0.03, 0.05, 0.07, 0.1]}}
