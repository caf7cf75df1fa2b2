"""The rule-based question writer."""

from collections import Counter
from random import Random

from pydantic import Field

from harness.core.hashing import derive_seed
from harness.data.questions.annotations import Annotation
from harness.data.questions.decoys import decoy
from harness.data.questions.page import Page, bare
from harness.data.questions.question import Question, WriterSettings
from harness.data.questions.rules import RULES, Match, Rule


class RuleWriter(WriterSettings):
    questions_per_image: int = Field(4, ge=1)

    def write(self, annotation: Annotation) -> list[Question]:
        """Questions spread over the levels. They depend on these settings and this image alone."""
        if not annotation.paragraphs:
            return []
        page, rng = Page(annotation), Random(derive_seed(self.seed, annotation.image_id))
        untried = rng.sample(RULES, len(RULES))
        questions: list[Question] = []
        while untried and len(questions) < self.questions_per_image:
            asked = Counter(question.level for question in questions)
            rule = min(untried, key=lambda rule: asked[rule.level])
            untried.remove(rule)
            if question := self._apply(rule, page, rng, {bare(question.answer) for question in questions}):
                questions.append(question)
        return questions

    def _apply(self, rule: Rule, page: Page, rng: Random, taken: set[str]) -> Question | None:
        for match in rule.find(page, rule.level, rng):
            answer, region = match.target.text, page.region(match.target)
            text = rule.wording.format(f'"{match.anchor}"' if match.anchor else "in the image")
            fresh = bare(answer) not in taken and not self.gives_away(text, answer)
            if not (region and fresh and self._can_answer(rule, match)):
                continue
            if absent := decoy(page, match.anchor or answer.split()[0], rng):
                twin = rule.wording.format(f'"{absent}"' if match.anchor else f'on the "{absent}" sign')
                return Question(text, answer, region, twin, rule.level, rule.name)
        return None

    def _can_answer(self, rule: Rule, match: Match) -> bool:
        answer = match.target.text
        # A lone word makes a line only where a neighbour points at it, and a lone line is no block.
        whole = rule.level == "word" or len(match.target.parts) > 1 or (rule.level == "line" and match.anchor)
        return bool(whole) and len(bare(answer)) >= 2 and self.fits(answer)
