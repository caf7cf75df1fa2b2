task: sroie
description: "Scanned receipts: one question each for the company, date, address and total."

dataset_path: jsdnrs/ICDAR2019-SROIE
test_split: [train, test]
dataset_columns: [image, entities]
process_docs: !function receipts.one_row_per_field

doc_to_id: !function receipts.question_id
doc_to_visual: image
doc_to_text: !function receipts.question
doc_to_target: !function receipts.answer
doc_to_region: !function receipts.region
doc_to_words: !function receipts.words
doc_to_max_new_tokens: "{{ 64 if field == 'address' else 32 }}"
post_prompt: "\nAnswer with only the text as it is printed."
tags: [field, company]
scorer: field
date_order: dmy

license: CC BY 4.0
citation: >-
  Huang et al., "ICDAR2019 Competition on Scanned Receipt OCR and Information Extraction", ICDAR 2019.
metadata:
  version: 1
