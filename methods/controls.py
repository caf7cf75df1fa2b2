"""A control that shows how much of a score is only knowing which kinds of question are hard."""

from typing import Any

import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt

from harness.core.method import Answers, Labelled, Method, Scores, require_trainable
from harness.methods._fitting import (
    THRESHOLD,
    best_first,
    fit_logistic,
    logits,
    require_fitted,
    sigmoid,
    validation_score,
)

BUCKETS = 2**16
"""Character n-grams are hashed into these, which keeps question text out of a saved method."""


class QuestionOnly(Method):
    """A classifier that sees the question's text, and neither the image nor the answer."""

    name = "question_only"
    threshold = THRESHOLD
    control = True

    max_ngram: PositiveInt = 5
    penalties: tuple[PositiveFloat, ...] = Field(default=(10.0, 1.0, 0.1, 0.01), min_length=1)
    max_steps: PositiveInt = 100

    def fit(self, train: Labelled, validation: Labelled) -> None:
        require_trainable(self, train, validation)
        features = self._ngrams(train.answers)
        seen = np.unique(features.indices)
        features, held_out = features[:, seen], self._ngrams(validation.answers)[:, seen]
        trials = fit_logistic(features, train.labels, self.penalties, solver="newton-cg", max_iter=self.max_steps)
        scores = [validation_score(sigmoid(logits(held_out, each)), validation.labels) for each in trials]
        best, weights = best_first(scores)[0], np.zeros(BUCKETS)
        weights[seen] = trials[best][:-1]
        budget = {"trials": len(trials), "max_steps": self.max_steps}
        found = scores[best].diagnostics({"penalty": self.penalties[best]}, **budget)
        self.learned.update(weights=weights, bias=float(trials[best][-1]), diagnostics=found)

    def score(self, answers: Answers) -> Scores:
        require_fitted(self)
        return sigmoid(self._ngrams(answers) @ self.learned["weights"] + self.learned["bias"])

    def _ngrams(self, answers: Answers) -> Any:
        """A sparse [questions, BUCKETS] matrix with rows of unit length."""
        from sklearn.feature_extraction.text import HashingVectorizer

        hasher = HashingVectorizer(analyzer="char", ngram_range=(1, self.max_ngram), n_features=BUCKETS)
        return hasher.transform([f" {text} " for text in answers.questions])
