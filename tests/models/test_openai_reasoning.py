"""A served model that reasons before it answers, in each way that servers show that."""

import math
from dataclasses import dataclass

import numpy as np
import pytest

from harness.core.calls import Reply
from harness.core.errors import HarnessError
from harness.core.evidence import FollowUp, Reprompt, Samples
from harness.core.example import Decoding, Prompt
from harness.core.needs import GREEDY
from harness.evidence import Backends
from harness.evidence.collector import Collector
from harness.evidence.store import Store
from harness.models import ImageRequests, ModelConfig, Request, find_backend
from tests.models.openai_server import (
    END,
    SIGN,
    backend_for,
    completion,
    outcomes_of,
    refuses,
    requests_for,
    says,
    server_fixture,  # noqa: F401
    step,
)

HALF = math.log(0.5)
VERDICT = FollowUp("True or False?", ("True", "False"))
SHORT_LINE = Decoding(max_new_tokens=4, until=("\n",))
THOUGHT = ("False", " starts", ":", "\n", "is", " it", " Pier", " 9", "?", "\n")
LIMIT = "Could not finish the message because max_tokens or model output limit was reached."
LOCAL = "http://127.0.0.1:8000/v1"


@dataclass
class Reasoner:
    """Heeds limits and stop strings within its reasoning too, as servers do."""

    opening: tuple = ("<think>",)
    closing: tuple = ("</think>", "\n\n")
    field: str | None = None
    """Where the server puts the reasoning, if it takes it out of the content."""
    listed: bool = True
    """Whether the log-probabilities hold the reasoning."""
    endless: str = ""

    def __call__(self, call):
        thought = THOUGHT * (1000 if call.question == self.endless else 1)
        before = [step({token: 0.01}) for token in (*self.opening, *thought, *self.closing)]
        answer = [{"True": 0.6, "False": 0.3}] if call.follow_up else [{"Pier": 0.5}, {" 9": 0.5}]
        steps, finish = [], "length"
        for each in [*before, *map(step, answer), step({END: 0.5})][: call.body["max_completion_tokens"]]:
            steps.append(each)
            if each["token"] in (END, *call.body.get("stop", ())):
                finish = "stop"
                break
        tokens = [each["token"] for each in steps if each["token"] != END]
        content = "".join(tokens[len(before) :]) or None if self.field else "".join(tokens)
        listed = steps if self.listed else steps[len(before) :]
        response = completion(content, listed if call.body.get("logprobs") else None, finish)
        if self.field == "usage":
            response.body["usage"] = {"completion_tokens_details": {"reasoning_tokens": len(before)}}
        elif self.field:
            response.body["choices"][0]["message"][self.field] = "".join(tokens[len(self.opening) :][: len(thought)])
        return response


STYLES = {
    "in the text": {},
    "in the text, opened by the template": {"opening": ()},
    "marks of several tokens": {"opening": ("<", "th", "ink", ">"), "closing": ("</", "think", ">\n\n")},
    "set apart, and listed": {"field": "reasoning"},
    "set apart, with unknown marks": {"field": "reasoning_content", "opening": ("<r>",), "closing": ("<a>",)},
    "set apart, and not listed": {"field": "reasoning_content", "listed": False},
    "dropped, but listed": {"field": "elsewhere"},
    "hidden": {"field": "usage", "listed": False},
}
styles = pytest.mark.parametrize("style", STYLES.values(), ids=STYLES)


@styles
@pytest.mark.parametrize("decoding", [Decoding(), SHORT_LINE], ids=["roomy", "short"])
def test_all_evidence_is_that_after_the_reasoning(server, style, decoding):
    server.script = Reasoner(**style)
    values = server.ask(Samples(2), Reprompt("Be sure."), VERDICT, decoding=decoding).values
    assert values[GREEDY] == Reply("Pier 9", (), (HALF,) * 3, None)
    assert [reply.text for reply in (*values[Samples(2)], values[Reprompt("Be sure.")])] == ["Pier 9"] * 3
    assert np.exp(values[VERDICT]) == pytest.approx([0.6, 0.3])
    assert len(server.asked()) == 6  # only the first is asked twice


@styles
def test_a_follow_up_that_is_asked_first_waits_for_the_reasoning(server, style):
    server.script = Reasoner(**style)
    rating = FollowUp("Rate it.", ("1", "True"))
    request = Request(Prompt(SIGN, "What?"), (rating,), Reply("Pier 9", (), None, None))
    [outcome] = outcomes_of(server.backend(), [ImageRequests(SIGN, [request])])
    assert np.exp(outcome.values[rating][1]) == pytest.approx(0.6)


@styles
def test_a_reply_that_never_leaves_its_reasoning_fails_alone(server, style):
    server.script = Reasoner(**style, endless="Hard?")
    outcomes = outcomes_of(server.backend(max_reasoning_tokens=50), [requests_for(["Hard?", "Easy?"])])
    errors = {outcome.request.prompt.text: outcome.error for outcome in outcomes}
    assert errors["Easy?"] is None
    assert "never left its reasoning; raise max_reasoning_tokens" in errors["Hard?"]


def test_thinking_is_switched_off_unless_it_is_asked_for(server):
    server.script = lambda call: (
        Reasoner()(call) if call.body["chat_template_kwargs"]["enable_thinking"] else says(call, "Dock")
    )
    assert server.ask().values[GREEDY].text == "Dock"
    assert server.ask(thinking="true", max_reasoning_tokens=100).values[GREEDY].text == "Pier 9"
    assert [call.body["max_tokens"] for call in server.calls] == [128, 228]


def test_a_server_without_the_switch_is_asked_without_it(server, caplog):
    refusal = refuses(400, "chat_template is not supported for Mistral tokenizers.")
    server.script = lambda call: refusal if "chat_template_kwargs" in call.body else says(call, "Dock")
    assert server.ask(Samples(2)).values[GREEDY].text == "Dock"
    assert len(server.calls) == 4
    assert "refuses chat_template_kwargs" in caplog.text


def test_an_output_limit_is_met_with_room_to_reason_and_then_with_advice(server):
    server.script = lambda call: refuses(400, LIMIT) if call.body["max_completion_tokens"] < 500 else says(call, "Dock")
    assert server.ask(hosted=True).values[GREEDY].text == "Dock"
    with pytest.raises(HarnessError, match="raise max_reasoning_tokens, or lower reasoning_effort"):
        server.ask(hosted=True, max_reasoning_tokens=10)


def test_further_fields_go_with_every_request(server):
    further = {"chat_template_kwargs": '{"a": 1, "b": 2}', "extra_body": '{"top_k": 5, "cache": {"on": true}}'}
    server.ask(Samples(1), VERDICT, reasoning_effort="low", **further)
    expected = {"reasoning_effort": "low", "top_k": 5, "cache": {"on": True}}
    expected["chat_template_kwargs"] = {"enable_thinking": False, "a": 1, "b": 2}
    assert all(expected.items() <= call.body.items() for call in server.calls)


@pytest.mark.parametrize(
    "change",
    [{"thinking": True}, {"reasoning_effort": "low"}, {"chat_template_kwargs": {"a": 1}}, {"extra_body": '{"a": 1}'}],
)
def test_further_fields_are_part_of_the_keys_and_flags(change, monkeypatch, tmp_path):
    monkeypatch.setenv("OPENAI_BASE_URL", LOCAL)
    backend = backend_for(**change)
    assert backend.settings() != backend_for().settings() == backend_for(max_reasoning_tokens=9).settings()
    assert find_backend(ModelConfig(**backend.flags()), tmp_path).settings() == backend.settings()


@pytest.mark.parametrize(
    ("body", "message"), [("{a: 1}", "JSON object"), ("[1]", "dictionary"), ('{"stream": true}', "cannot hold stream")]
)
def test_a_bad_extra_body(body, message):
    with pytest.raises(HarnessError, match=message):
        backend_for(base_url=LOCAL, extra_body=body)


@pytest.mark.parametrize(
    ("stored", "served"),
    [
        (Reply("Pier 9", (), (-9.0,) * 3, None), True),
        (Reply("Pier 9", (), (-9.0,) * 14, None), False),
        (Reply("<think>It is", (), (-9.0,) * 3, None, truncated=True), False),
        (Reply("It is.</think>Pier 9", (), None, None), False),
    ],
)
def test_stored_evidence_that_held_reasoning_is_collected_again_once(server, tmp_path, stored, served):
    server.script, prompt, store = Reasoner(field="reasoning"), Prompt(SIGN, "What?"), Store(tmp_path)

    def collector():
        return Collector(Backends(server.backend(), ModelConfig(), tmp_path), store)

    (before := collector()).replies[prompt] = stored
    store.put(before.key(prompt, GREEDY), GREEDY.encode(stored))
    store.put(before.key(prompt, VERDICT), VERDICT.encode(np.log([0.1, 0.1])))
    collector().collect({prompt: [GREEDY]})
    for _ in range(2):
        server.calls.clear()
        (evidence := collector()).collect({prompt: [VERDICT]})
        assert (evidence.replies[prompt] == stored) == served
        assert np.exp(evidence.read(prompt, VERDICT)) == pytest.approx([0.1, 0.1] if served else [0.6, 0.3])
    assert server.calls == []
    assert GREEDY.decode(store.get(before.key(prompt, GREEDY))) == stored
