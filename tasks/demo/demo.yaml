task: demo
description: Signs, labels and tickets drawn by the project and degraded by degrees. It needs no data download.
custom_dataset: !function dataset.load
dataset_kwargs:
  images: 60
  seed: 0
doc_to_id: id
doc_to_visual: image
doc_to_text: question
doc_to_target: answer
doc_to_region: region
doc_to_twin: twin
post_prompt: "\nGive a very brief answer."
tags: [kind, degradation, degree]
report_by: [kind]
generation_kwargs:
  max_new_tokens: 16
  until: ["\n"]
scorer: field
synthetic: true
license: Apache-2.0
citation: Drawn by abstention-harness.
metadata:
  version: 1
