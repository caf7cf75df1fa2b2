"""Answers calls from the cache, and pays only for the rest."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from harness.core.errors import QuestionError
from harness.core.files import check_writable
from harness.core.hashing import digest
from harness.core.progress import log
from harness.llm.cache import Reply, ReplyCache, Shape
from harness.llm.call import Call
from harness.llm.key import require_key


class Gemini:
    def __init__(self, model: str, cache_dir: Path) -> None:
        self.model = model
        self.versions: set[str] = set()
        """The model versions behind the usable replies so far, cached ones included."""
        self._cache = ReplyCache(cache_dir)

    def ask(self, calls: Sequence[Call], schema: type[Shape], purpose: str) -> list[Shape | QuestionError]:
        """One value or error per call, in order. `purpose` labels the progress, as in "judging answers".

        Raises `HarnessError` if no call can succeed. What has arrived by then is cached.
        """
        shape, purpose = digest(schema.model_json_schema()), purpose.capitalize()
        keys = [digest(self.model, call.identity(), shape) for call in calls]
        distinct = dict(zip(keys, calls, strict=True))
        outcomes: dict[str, Reply | QuestionError] = {key: kept for key in distinct if (kept := self._cache.get(key))}
        if missing := {key: call for key, call in distinct.items() if key not in outcomes}:
            require_key()
            check_writable(self._cache.folder)
            plural = "s"[: len(missing) - 1]
            log.info("%s: %d call%s to %s (%d more cached)", purpose, len(missing), plural, self.model, len(outcomes))
            from harness.llm.batch import Batch

            outcomes |= Batch(self.model, schema, self._cache).send(missing, purpose)
        values = self._read(outcomes, schema)
        return [values[key] for key in keys]

    def _read(
        self, outcomes: Mapping[str, Reply | QuestionError], schema: type[Shape]
    ) -> dict[str, Shape | QuestionError]:
        values: dict[str, Shape | QuestionError] = {}
        unusable = 0
        for key, outcome in outcomes.items():
            values[key] = outcome.read(schema) if isinstance(outcome, Reply) else outcome
            if isinstance(outcome, Reply) and isinstance(values[key], QuestionError):
                unusable += 1
            elif isinstance(outcome, Reply):
                self._note(outcome.version)
        if unusable:
            log.warning(
                "Unusable replies from Gemini: %d. To pay for them again, delete %s", unusable, self._cache.unusable
            )
        return values

    def _note(self, version: str) -> None:
        if version != self.model and version not in self.versions:
            log.warning("Gemini was asked for %s, but the version that answered is %s", self.model, version)
        self.versions.add(version)
