"""Work that was done elsewhere: confidences that join the ranking, and answers that stand in for a model's."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

from rapidfuzz.fuzz import token_set_ratio

from harness.core.calls import Reply
from harness.core.errors import CannotFitError, HarnessError
from harness.core.example import Prompt
from harness.core.hashing import digest
from harness.core.method import Answers, Method
from harness.core.progress import log
from harness.core.tables import read_json_lines, read_table
from harness.data import TaskData
from harness.models import Backend
from harness.report.escaping import for_terminal
from harness.report.loading import read_unit

MOST_NAMED = 5
LEAST_LIKENESS = 60
"""In percent, between a logged question and the task's. Prompts may differ around the question."""


class Outside(Method):
    """Confidences that were made elsewhere."""

    file: ClassVar[Path]
    table: ClassVar[Mapping[str, tuple[float, bool | None]]]
    """By id: the confidence, and whether the method answered, if the file says."""

    def parameters(self) -> dict[str, Any]:
        return {"content": digest(self.table)[:12]}

    def score(self, answers: Answers) -> list[float]:
        if missing := [name for name in answers.ids if name not in self.table]:
            raise CannotFitError(f"{self.file} has no confidence for {_named(missing)}")
        return [self.table[name][0] for name in answers.ids]

    def decisions(self, answers: Answers) -> list[bool] | None:
        decided = [self.table[name][1] for name in answers.ids]
        return None if None in decided else [*map(bool, decided)]


def outside_method(name: str, path: Path, ids: Mapping[str, str]) -> Outside:
    """`ids` gives each question's id, both by itself and by its key in results."""
    table = read_table(path, required=("id", "confidence"))
    decides = "answered" in table.columns
    given = [ids.get(row.cells["id"], row.cells["id"]) for row in table.rows]
    if doubled := [each for each, count in Counter(given).items() if count > 1]:
        raise HarnessError(f"{path} has several rows for {_named(doubled)}; keep one for each")
    known = dict.fromkeys(ids.values())
    unknown, missing = [each for each in given if each not in known], sorted(known.keys() - set(given))
    if 2 * len(missing) > len(known):
        stray = f", and has rows for {_named(unknown)}, which the task lacks" if unknown else ""
        raise HarnessError(f"{path} has no confidence for {_named(missing)}{stray}; `harness show` prints the ids")
    if unknown:
        log.warning("%s: this run has no question for %s, so those rows are not used", path, _named(unknown))
    if missing:
        log.warning("%s has no confidence for %s, so it gets no row unless those questions fail", path, _named(missing))
    values = {
        own: (read_unit(row, "confidence", path), read_unit(row, "answered", path) == 1 if decides else None)
        for own, row in zip(given, table.rows, strict=True)
        if own in known
    }
    about = "Confidences and decisions that were made elsewhere." if decides else Outside.__doc__
    body = {"name": name, "file": path, "table": values, "__doc__": about, "__module__": __name__}
    method: Outside = type(Outside)(name, (Outside,), body | ({"threshold": 0.5} if decides else {}))()  # type: ignore[misc]
    return method


class LoggedAnswers(Backend):
    """The replies in a samples file of lmms-eval, or of `--log_samples`."""

    kind = "logged"

    def __init__(self, path: Path) -> None:
        self.path, self.logged = path, dict(_logged(path))
        self.name = f"answers in {path.stem} ({digest(self.logged)[:6]})"  # two models' files may share a name
        self._replies: dict[Prompt, str] = {}

    def settings(self) -> dict[str, Any]:
        return {"content": digest(self.logged)[:16]}

    def refusal(self, need: Any) -> str | None:
        return super().refusal(need) and f"--answers holds only each reply's text, and {need.kind} needs the model"

    def generate(self, prompt: Prompt, temperature: float, seed: int) -> Reply:
        if prompt not in self._replies:
            raise HarnessError(f"{self.path} has no reply to a changed question; use a method that needs no model")
        return Reply(self._replies[prompt])

    def matched(self, task: TaskData, *, whole: bool) -> TaskData:
        """The task's questions that it answers. Unless the task is `whole`, the file may have others."""
        examples = [each for each in task.examples if each.id in self.logged]
        unknown = self.logged.keys() - {each.id for own in (task.examples, task.blanks, task.failures) for each in own}
        if not examples or (whole and unknown):
            raise HarnessError(
                f"{self.path} answers {_named(sorted(unknown))}, which {task.name} lacks; name its own task"
            )
        asked = ((each, self.logged[each.id][1]) for each in examples)
        if other := [each.id for each, text in asked if text and token_set_ratio(text, each.question) < LEAST_LIKENESS]:
            raise HarnessError(
                f"{self.path} has other questions than {task.name} under {_named(other)}; use the same data"
            )
        if left := len(task.examples) - len(examples):
            log.warning("%d questions of %s have no answer in %s, and are left out", left, task.name, self.path.name)
        for each in examples:
            self._replies.setdefault(each.prompt, self.logged[each.id][0])
        return replace(task, examples=examples)


def _logged(path: Path) -> Iterable[tuple[str, tuple[str, str]]]:
    """By id: the reply, and the question if the file has it."""
    seen: dict[str, str] = {}
    for line, row in read_json_lines(path):
        name = row.get("doc_id", row.get("id"))
        reply = next((row[key] for key in ("resps", "filtered_resps", "reply") if row.get(key) is not None), None)
        while isinstance(reply, list) and len(reply) == 1:
            [reply] = reply
        if name is None or not isinstance(reply, str):
            raise HarnessError(f"{path}, line {line}: expected doc_id and one text in filtered_resps, or id and reply")
        if seen.setdefault(str(name), reply) != reply:
            raise HarnessError(f"{path}, line {line}: the id {name!r:.60} has a second reply; keep one")
        question = row.get("input", row.get("question"))
        yield str(name), (reply, question if isinstance(question, str) else "")


def check_name(name: str, taken: Collection[str]) -> None:
    if name in taken or not re.fullmatch(r"\w[\w.-]*", name):
        raise HarnessError(f"--confidences: {name!r} is taken, or is no plain name; choose another")


def _named(ids: list[str]) -> str:
    more = f" and {len(ids) - MOST_NAMED:,} more" if len(ids) > MOST_NAMED else ""
    return for_terminal(f"the id{'s' * (len(ids) != 1)} {', '.join(map(repr, ids[:MOST_NAMED]))}{more}")
