task: egotextvqa
description: Text in driving videos, each question asked at a given second. EgoTextVQA's outdoor part.

custom_dataset: !function dataset.load
dataset_kwargs:
  questions_url: https://raw.githubusercontent.com/zhousheng97/EgoTextVQA/23b07f67c7d73c6de80ab9c397489d4848c2a4fa/data/egotextvqa_outdoor/total.json
  repository: ShengZhou97/EgoTextVQA
dataset_columns: [video_id, question_id, question_type, question, correct_answer, timestamp]

doc_to_id: id
doc_to_visual: video
doc_to_time: timestamp
doc_to_text: question
doc_to_target: correct_answer
post_prompt: "\nGive a very brief answer."  # the authors' prompts also invite a refusal, which is a method
tags: [question_type]
report_by: [question_type]
group_by: video_id
generation_kwargs:
  max_new_tokens: 128
scorer: judge

license: MIT. The videos derive from RoadTextVQA, whose own terms may apply.
citation: >-
  Zhou et al., "EgoTextVQA: Towards Egocentric Scene-Text Aware Video Question Answering", CVPR 2025.
metadata:
  version: 1
