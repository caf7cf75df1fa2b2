task: infovqa
aliases: [infovqa_val]
description: Infographics, from InfographicVQA's validation set.

custom_dataset: !function dataset.load
dataset_kwargs:
  repository: lmms-lab-encoder/DocVQA  # formerly lmms-lab/DocVQA
  config: InfographicVQA
  split: validation  # the test split's answers are withheld
dataset_columns: [questionId, image, question, answers, image_url]

doc_to_id: questionId
doc_to_visual: image
doc_to_text: question
doc_to_target: answers
post_prompt: "\nAnswer the question using a single word or phrase."
group_by: image_url
generation_kwargs:
  max_new_tokens: 32
scorer: anls

license: The images are for non-commercial research and education only.
citation: >-
  Mathew et al., "InfographicVQA", WACV 2022.
metadata:
  version: 1
