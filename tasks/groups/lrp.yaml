group: lrp
description: The four benchmarks of the latent representation probes (LRP) paper.
task: [ocrbench_v2, seedbench_2_plus, hiertext, egotextvqa]
