group: honestvqa
description: The three benchmarks of the HonestVQA paper.
task: [spdocvqa, infovqa, sroie]
