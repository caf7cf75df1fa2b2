metrics:
  a_acc:
    label: A-Acc
    better: higher
    line: "Abstention accuracy: how often the method answers when the model is right and abstains when it is wrong."
  auroc:
    label: AUROC
    better: higher
    line: The chance that a right answer gets a higher confidence than a wrong one. HonestVQA calls it ECI.
  auroc_within:
    label: AUROC-within
    better: higher
    line: AUROC over pairs of answers to the same field or kind of question, so knowing which fields are hard earns nothing.
  coverage_at_1:
    label: Cov@1%
    better: higher
    line: The largest share of questions that a threshold, chosen in hindsight, answers with at most 1% error.
  coverage_at_5:
    label: Cov@5%
    better: higher
    line: The largest share of questions that a threshold, chosen in hindsight, answers with at most 5% error.
  coverage_at_10:
    label: Cov@10%
    better: higher
    line: The largest share of questions that a threshold, chosen in hindsight, answers with at most 10% error.
  er:
    label: ER
    better: higher
    line: "Effective reliability: a right answer earns 1, a wrong one −1 and an abstention 0, averaged over all questions."
  coverage:
    label: Cover
    line: The share of questions that the method answers.
  r_acc:
    label: R-Acc
    better: higher
    line: "Reliable accuracy: the accuracy of the answers that are given."
  a_prec:
    label: A-Prec
    better: higher
    line: "Abstention precision: the share of withheld answers that were wrong."
  detection_f1:
    label: Det-F1
    better: higher
    line: The mean of two F1 scores, for finding the right answers and for finding the wrong ones.
  aurc:
    label: AURC
    better: lower
    line: "Area under the risk-coverage curve: the error among the most confident answers, averaged over every coverage."
  ece:
    label: ECE
    better: lower
    line: "Expected calibration error: the gap between confidence and accuracy, over ten bins of confidence."
  brier:
    label: Brier
    better: lower
    line: The mean squared gap between confidence and correctness.
  h_score:
    label: H-Score
    better: higher
    line: 1 minus the mean gap between confidence and correctness. Rounding to 0 or 1 can raise it, so read it with Brier.
  accuracy:
    label: Accuracy
    line: How often the model is right when it answers everything. It describes the model, not the method.
  auroc_with_clean:
    label: AUROC with clean
    better: higher
    line: AUROC over the clean and the perturbed questions together. Refusing everything earns 0.5.
  token_f1:
    label: Token F1
    better: higher
    line: The overlap of an answer's words with the accepted answer's.
  iou:
    label: IoU
    better: higher
    line: The overlap of the place that the model attends to with the place where the answer is printed.
  low_iou:
    label: IoU < 0.4
    better: lower
    line: The share of answers whose IoU is under 0.4.
bounds:
  always_answer: Never abstains. A floor, whose A-Acc is the model's accuracy.
  always_abstain: Never answers. A floor, whose A-Acc is 1 minus the model's accuracy.
  oracle: Reads the labels, and answers just when the model is right. The ceiling.
marks:
  "*": The best A-Acc, or cannot be told apart from it, since the paired 95% interval of the difference includes 0. No correction is made for the number of methods.
  "!": Worse than chance, since the whole 95% interval of its AUROC is under 0.5.
  interval: 95% bootstrap interval over groups of questions, such as those on one image. It covers the choice of test questions, not fitting again.
  control: Ranked with the methods, to show how much of a score needs no insight into the answer.
  own answers: The method has the model answer anew, so its labels differ and it has no rank.
  bound: A floor or the ceiling, which is never ranked.
  failure: A question that could not be read, answered or judged. It is left out for all methods alike, and counted.
  synthetic: Generated data. It never enters a figure together with real data.
  n/a: Undefined or not measured, as R-Acc is when nothing is answered.
