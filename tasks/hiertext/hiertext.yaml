task: hiertext
description: Words, lines and paragraphs in photos, with questions written from HierText's test set.
custom_dataset: !function dataset.load
takes_questions: true
post_prompt: &instruction "\nGive a very brief answer."
dataset_kwargs:  # annotations_url and images_url can name a mirror
  seed: 0
  questions_per_image: 4
  max_answer_bytes: 60  # keep this below max_new_tokens
  instruction: *instruction
doc_to_id: id
doc_to_visual: image
doc_to_text: question
doc_to_target: answer
doc_to_region: region
doc_to_twin: twin
tags: [level, rule, status]
report_by: [rule]
generation_kwargs:
  max_new_tokens: 64
scorer: anls
license: CC BY-SA 4.0, which covers the questions too. The photos are from Open Images.
citation: >-
  Long et al., Towards End-to-End Unified Scene Text Detection and Layout Analysis, CVPR 2022.
metadata:
  version: 1
