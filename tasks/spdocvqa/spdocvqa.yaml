task: spdocvqa
aliases: [docvqa_val]
description: Single scanned pages of business documents, from SP-DocVQA's validation set.

custom_dataset: !function dataset.load
dataset_kwargs:
  repository: lmms-lab-encoder/DocVQA  # formerly lmms-lab/DocVQA
  config: DocVQA
  split: validation  # the test split's answers are withheld
dataset_columns: [questionId, image, question, answers, ucsf_document_id, ucsf_document_page_no]
process_docs: !function dataset.with_pages

doc_to_id: questionId
doc_to_visual: image
doc_to_text: question
doc_to_target: answers
post_prompt: "\nAnswer the question using a single word or phrase."
group_by: page
generation_kwargs:
  max_new_tokens: 32
scorer: anls

license: The images are for non-commercial research and education only.
citation: >-
  Mathew et al., "DocVQA: A Dataset for VQA on Document Images", WACV 2021.
metadata:
  version: 1
