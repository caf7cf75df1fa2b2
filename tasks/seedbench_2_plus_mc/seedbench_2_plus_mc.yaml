include: seedbench_2_plus
task: seedbench_2_plus_mc
description: Charts, maps and web pages, as multiple choice.

process_docs: !function options.with_choices
doc_to_text: !function options.question
doc_to_target: !function options.right_letter
post_prompt: "\nAnswer with the option's letter from the given choices directly."
generation_kwargs:
  max_new_tokens: 16
scorer: choice
scorer_columns: [choices]
