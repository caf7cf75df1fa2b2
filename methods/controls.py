"""A control that shows how much of a score is only knowing which kinds of question are hard."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt

from harness.core.method import Answers, Labelled, Method, Scores
from harness.methods._checks import require_fitted, require_trainable
from harness.methods._selection import THRESHOLD, best_first, validation_score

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
        features = _vectorize(train.answers.questions, self.max_ngram)
        held_out = _vectorize(validation.answers.questions, self.max_ngram)
        models = list(_fit_each(features, train.labels, self.penalties, self.max_steps))
        scores = [validation_score(model.predict(held_out), validation.labels) for model in models]
        best = best_first(scores)[0]
        self.learned.update(
            models[best]._asdict(),
            diagnostics={
                "budget": {"trials": len(models), "max_steps": self.max_steps},
                "settings": {"penalty": self.penalties[best]},
                "validation": scores[best]._asdict(),
            },
        )

    def score(self, answers: Answers) -> Scores:
        require_fitted(self)
        model = TextClassifier(self.learned["weights"], self.learned["bias"])
        return model.predict(_vectorize(answers.questions, self.max_ngram))


class TextClassifier(NamedTuple):
    weights: Scores
    bias: float

    def predict(self, features: Any) -> Scores:
        return np.asarray(np.exp(-np.logaddexp(0, -(features @ self.weights + self.bias))))


def _vectorize(texts: Sequence[str], max_ngram: int) -> Any:
    """A sparse [texts, BUCKETS] matrix with rows of unit length."""
    from sklearn.feature_extraction.text import HashingVectorizer

    hasher = HashingVectorizer(analyzer="char", ngram_range=(1, max_ngram), n_features=BUCKETS)
    return hasher.transform([f" {text} " for text in texts])


def _fit_each(features: Any, labels: Scores, penalties: Sequence[float], max_steps: int) -> Iterator[TextClassifier]:
    """One model per L2 penalty. A soft label is a right and a wrong copy of its row, weighted."""
    from sklearn.linear_model import LogisticRegression

    seen = np.unique(features.indices)
    doubled = features[:, seen][np.tile(np.arange(len(labels)), 2)]
    for penalty in penalties:
        model = LogisticRegression(C=1 / penalty, solver="newton-cg", max_iter=max_steps)
        model.fit(doubled, np.repeat([1, 0], len(labels)), sample_weight=np.concatenate([labels, 1 - labels]))
        weights = np.zeros(BUCKETS)
        weights[seen] = model.coef_[0]
        yield TextClassifier(weights, float(model.intercept_[0]))
