task: seedbench_2_plus
description: Charts, maps and web pages, asked without the options as in the LRP paper.

custom_dataset: !function dataset.load
dataset_kwargs:
  repository: doolayer/SEED-Bench-2-Plus
  split: test
dataset_columns: [question_id, image, question, choice_A, choice_B, choice_C, choice_D, answer, question_image_type]

doc_to_id: question_id
doc_to_visual: image
doc_to_text: question
doc_to_target: !function dataset.right_option
post_prompt: "\nGive a very brief answer."
tags: [question_image_type]
report_by: [question_image_type]
generation_kwargs:
  max_new_tokens: 128
scorer: judge

license: Apache-2.0 by the authors' repository, with images from CC BY sources. The Hub's cards may be stricter.
citation: >-
  Li et al., "SEED-Bench-2-Plus: Benchmarking Multimodal Large Language Models with Text-Rich Visual
  Comprehension", arXiv:2404.16790.
metadata:
  version: 1
