"""Servers that differ from OpenAI's API, scripted after their source and their users' reports."""

import re

import pytest

from harness.cli.options import key_values
from harness.core.errors import HarnessError
from harness.core.evidence import Samples
from harness.core.example import Decoding
from harness.core.needs import GREEDY
from tests.models.openai_server import Call, Response, completion, refuses, says, server_fixture  # noqa: F401

GEMINI_KNOWS = {"model", "messages", "temperature", "top_p", "stop", "max_tokens", "max_completion_tokens"}
NEUTRAL = 'stop    "<end>"\ntop_k                          0\nrepeat_penalty                 1'


def gemini(names_at_once, thinks):
    def script(call):
        unknown = sorted(call.body.keys() - GEMINI_KNOWS - {"presence_penalty"})[:names_at_once]
        faults = [f'Invalid JSON payload received. Unknown name "{name}": Cannot find field.' for name in unknown]
        faults = faults or ["Penalty is not enabled for models/reader"] * ("presence_penalty" in call.body)
        if faults:
            return Response([{"error": {"code": 400, "message": "\n".join(faults)}}], 400)
        too_short = thinks and call.body["max_completion_tokens"] < 1000
        return completion(None, finish="length") if too_short else says(call, "Pier")

    return script


@pytest.mark.parametrize(("names_at_once", "thinks"), [(1, False), (99, False), (99, True)])
@pytest.mark.parametrize("given", [{}, {"omit": "top_p"}])
def test_one_failed_run_names_every_argument_that_the_server_takes(server, names_at_once, thinks, given):
    server.script = gemini(names_at_once, thinks)
    with pytest.raises(HarnessError) as caught:
        server.ask(Samples(1), **given)
    advised = key_values(re.search(r"add (\S+) to --model_args", str(caught.value))[1])
    omit = ",".join(["frequency_penalty", "presence_penalty", "seed", *given.values()])
    assert advised == {"hosted": "true", "omit": omit, "logprobs": "false"} | ({"thinking": "true"} if thinks else {})
    values = server.ask(Samples(1), **advised).values
    assert values[GREEDY].text == values[Samples(1)][0].text == "Pier"


def test_a_fifth_stop_string_is_not_sent_and_still_ends_the_reply(server):
    server.script = lambda call: refuses(400) if len(call.body.get("stop", ())) > 4 else says(call, "A", "5", "B")
    reply = server.ask(decoding=Decoding(until=tuple("12345"))).values[GREEDY]
    assert (reply.text, len(reply.logprobs)) == ("A", 2)


def ollama(shown, limit="max_tokens"):
    def script(call):
        if call.path == "/api/show":
            return shown if isinstance(shown, Response) else Response({"parameters": shown} if shown else {})
        most = call.body.get(limit, 99)
        response = says(Call(call.path, {}, call.body | {"max_completion_tokens": most}), *"Pier9")
        response.body |= {"system_fingerprint": "fp_ollama", "usage": {"completion_tokens": min(most, 6)}}
        return response

    return script


@pytest.mark.parametrize(
    ("shown", "cause"),
    [
        ("", "its own top_k and repeat_penalty,"),
        (NEUTRAL.replace(" 0", " 20"), "its own top_k,"),
        (NEUTRAL + "\nmin_p    1e-05", "its own min_p,"),
        (refuses(404), "/api/show did not give"),
        (Response(b"[]"), "/api/show did not give"),
    ],
)
def test_ollamas_own_top_k_stops_a_run_that_samples_unless_it_is_accepted(server, shown, cause):
    server.script = ollama(shown)
    assert server.ask().values[GREEDY].text == "Pier9"
    with pytest.raises(HarnessError, match=f"{cause}.*PARAMETER top_k 0.*omit=top_k"):
        server.ask(Samples(2))
    assert len(server.ask(Samples(2), omit="top_k").values[Samples(2)]) == 2


def test_an_ollama_model_that_samples_from_the_whole_distribution_is_looked_up_once(server):
    server.script = ollama(NEUTRAL)
    assert len(server.ask(Samples(3)).values[Samples(3)]) == 3
    assert [call.body for call in server.calls if call.path == "/api/show"] == [{"model": "reader"}]


@pytest.mark.parametrize("hosted", [False, True])
def test_the_length_limit_holds_on_ollama(server, hosted):
    server.script, short = ollama(NEUTRAL), Decoding(max_new_tokens=2)
    values = server.ask(Samples(2), decoding=short, hosted=hosted).values
    assert [(reply.text, reply.truncated) for reply in (values[GREEDY], *values[Samples(2)])] == [("Pi", True)] * 3
    assert sum("max_tokens" not in call.body for call in server.calls if "messages" in call.body) == hosted
    server.script = ollama(NEUTRAL, limit="none")
    assert "more tokens than" in server.ask(decoding=short, hosted=hosted).error
