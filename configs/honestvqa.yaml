# HonestVQA's tables 1 to 7, on a GPU. docs/papers.md says where this departs from the paper.
#   harness run --config configs/honestvqa.yaml
#   harness run --config configs/honestvqa.yaml --model UDOP_FINE_TUNED_FOR_QA
#   harness run --config configs/honestvqa.yaml --model LAYOUTLMV3_FINE_TUNED_FOR_QA
tasks: honestvqa
model: naver-clova-ix/donut-base-finetuned-docvqa
cross: true
methods:
  - max_prob
  - entropy
  - honestvqa
  # Table 4
  - {method: honestvqa, args: {lambda_1: 0}}
  - {method: honestvqa, args: {lambda_2: 0}}
  # Table 5: one parameter moves at a time, around that table's optimum
  - method: honestvqa
    args: {margin: 0.5, lambda_1: 0.1, lambda_2: 0.05}
    sweep: {alpha: [0.1, 0.5, 1.0, 1.5, 2.0]}
  - method: honestvqa
    args: {alpha: 1.0, lambda_1: 0.1, lambda_2: 0.05}
    sweep: {margin: [0.1, 0.3, 0.5, 0.7, 1.0]}
  - method: honestvqa
    args: {alpha: 1.0, margin: 0.5, lambda_2: 0.05}
    sweep: {lambda_1: [0.01, 0.05, 0.1, 0.15, 0.2]}
  - method: honestvqa
    args: {alpha: 1.0, margin: 0.5, lambda_1: 0.1}
    sweep: {lambda_2: [0.01, 0.03, 0.05, 0.07, 0.1]}
