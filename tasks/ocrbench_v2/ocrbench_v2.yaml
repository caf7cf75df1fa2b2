task: ocrbench_v2
description: 30 types of reading, locating, parsing and reasoning, in English and Chinese.

custom_dataset: !function dataset.load
dataset_kwargs:
  repository: ling99/OCRBench_v2  # lmms-lab's copy is reported to lack columns that scoring needs
  split: test
dataset_columns: [id, type, image, question, answers, eval, bbox, bbox_list, content]
process_docs: !function dataset.with_official_groups

doc_to_id: id
doc_to_visual: image
doc_to_text: !function dataset.question
doc_to_target: !function dataset.answers
doc_to_max_new_tokens: !function dataset.max_new_tokens
doc_to_structured: !function dataset.is_structured
tags: [type, official_group]
stratify_by: type
report_by: [official_group]
scorer: ocrbench_v2
scorer_columns: [type, question, eval, bbox, bbox_list, content]

license: For non-commercial research only.
citation: >-
  Fu et al., "OCRBench v2: An Improved Benchmark for Evaluating Large Multimodal Models on Visual Text
  Localization and Reasoning", arXiv:2501.00321.
metadata:
  version: 1
