# The fast methods with a second model.
tasks: sroie
data_dir: data/train-201
model: HuggingFaceTB/SmolVLM2-500M-Video-Instruct
model_args: {dtype: float32, longest_edge: 1024}
device: cpu
methods: fast
limit: 404
folds: 5
output_path: results
