"""A control that shows how much of a score is only knowing which kinds of question are hard."""

from pydantic import Field, PositiveFloat, PositiveInt

from harness.core.method import Answers, Labelled, Method, Scores
from harness.methods._checks import require_fitted, require_trainable
from harness.methods._selection import THRESHOLD, best_first, merit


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
        from harness.methods._text_classifier import fit_each, vectorize

        features = vectorize(train.answers.questions, self.max_ngram)
        held_out = vectorize(validation.answers.questions, self.max_ngram)
        models = list(fit_each(features, train.labels, self.penalties, self.max_steps))
        merits = [merit(model.predict(held_out), validation.labels) for model in models]
        best = best_first(merits)[0]
        self.learned.update(
            models[best]._asdict(),
            diagnostics={
                "budget": {"trials": len(models), "max_steps": self.max_steps},
                "settings": {"penalty": self.penalties[best]},
                "validation": merits[best]._asdict(),
            },
        )

    def score(self, answers: Answers) -> Scores:
        require_fitted(self)
        from harness.methods._text_classifier import Linear, vectorize

        model = Linear(self.learned["weights"], self.learned["bias"])
        return model.predict(vectorize(answers.questions, self.max_ngram))
