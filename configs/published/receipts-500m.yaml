# The fast methods with a second model.
tasks: sroie
data_dir: data/train-201
model: HuggingFaceTB/SmolVLM2-500M-Video-Instruct
device: cpu
methods: fast
limit: 404
folds: 5
output_path: results
