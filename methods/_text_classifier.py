"""Logistic regression on hashed character n-grams. Hashing keeps question text out of a saved method."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.linear_model import LogisticRegression

from harness.core.method import Scores

BUCKETS = 2**16


class Linear(NamedTuple):
    weights: Scores
    bias: float

    def predict(self, features: Any) -> Scores:
        return np.asarray(np.exp(-np.logaddexp(0, -(features @ self.weights + self.bias))))


def vectorize(texts: Sequence[str], max_ngram: int) -> Any:
    """A sparse [texts, BUCKETS] matrix with rows of unit length."""
    hasher = HashingVectorizer(analyzer="char", ngram_range=(1, max_ngram), n_features=BUCKETS)
    return hasher.transform([f" {text} " for text in texts])


def fit_each(features: Any, labels: Scores, penalties: Sequence[float], max_steps: int) -> Iterator[Linear]:
    """One model per L2 penalty. A soft label is a right and a wrong copy of its row, weighted."""
    seen = np.unique(features.indices)
    doubled = features[:, seen][np.tile(np.arange(len(labels)), 2)]
    for penalty in penalties:
        model = LogisticRegression(C=1 / penalty, solver="newton-cg", max_iter=max_steps)
        model.fit(doubled, np.repeat([1, 0], len(labels)), sample_weight=np.concatenate([labels, 1 - labels]))
        weights = np.zeros(BUCKETS)
        weights[seen] = model.coef_[0]
        yield Linear(weights, float(model.intercept_[0]))
