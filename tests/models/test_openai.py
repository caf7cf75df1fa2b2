"""What the OpenAI-compatible backend sends, and what it makes of good replies."""

import asyncio
import math
import threading
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from harness.core.calls import Reply
from harness.core.errors import HarnessError
from harness.core.evidence import FollowUp, HiddenStates, Reprompt, Samples, TokenLogprobs, TopLogprobs
from harness.core.example import Decoding, Prompt
from harness.core.media import Media
from harness.core.needs import GREEDY
from harness.models import ImageRequests, ModelConfig, Request, find_backend
from harness.models.openai.completion import Step, find_options
from tests.clips import number_of, numbered, write_clip
from tests.models.openai_server import (
    HANG,
    SIGN,
    backend_for,
    completion,
    outcomes_of,
    requests_for,
    says,
    server_fixture,  # noqa: F401
    step,
)
from tests.pictures import as_media

HALF = math.log(0.5)
LINE = Decoding(until=("\n",))
VERDICT = FollowUp("True or False?", ("True", "False"))
RATING = FollowUp("Rate it.", ("1", "2", "3", "4", "5"))
LOCAL = "http://127.0.0.1:8000/v1"


def test_the_greedy_reply_has_the_logprob_of_its_end(server):
    assert server.ask().values == {GREEDY: Reply("Pier 9", (), (HALF,) * 3, None, truncated=False)}
    assert [call.path for call in server.calls] == ["/v1/chat/completions"]


def test_a_reply_that_runs_out_of_tokens_is_truncated(server):
    assert server.ask(decoding=Decoding(max_new_tokens=1)).values[GREEDY] == Reply("Pier", (), (HALF,), None, True)


def test_every_sampling_field_is_sent(server):
    server.ask(Samples(1, 0.7), Reprompt("Be sure."), VERDICT)
    neutral = {"top_p": 1, "top_k": 0, "min_p": 0, "frequency_penalty": 0, "presence_penalty": 0}
    neutral |= {"repetition_penalty": 1, "repeat_penalty": 1, "model": "reader"}
    assert all(neutral.items() <= call.body.items() and "n" not in call.body for call in server.calls)
    assert [call.body["temperature"] for call in server.calls] == [0, 0.7, 0, 0]
    assert server.calls[2].question == "Be sure.\nWhat is written?"


def test_a_hosted_model_gets_only_standard_fields(server):
    server.ask(decoding=Decoding(until=tuple("abcde")), hosted="true", omit="seed,top_p")
    [call] = server.calls
    assert call.body.keys() - {"model", "messages", "logprobs", "top_logprobs"} == {
        "temperature",
        "frequency_penalty",
        "presence_penalty",
        "max_completion_tokens",
        "stop",
    }
    assert call.body["stop"] == list("abcd")


def test_each_sample_has_its_own_seed_in_31_bits(server):
    server.script = lambda call: says(call, str(call.body["seed"]))
    outcome = server.ask(Samples(4))
    seeds = [int(reply.text) for reply in outcome.values[Samples(4)]]
    assert seeds == [outcome.request.sample_seed(index) % 2**31 for index in range(4)]
    assert len(set(seeds)) == 4


def test_pixels_arrive_unchanged_upright_and_within_the_limit(server):
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (40, 80, 3), np.uint8))
    exif = Image.Exif()
    exif[0x0112] = 6
    media = as_media(noise, "noise.jpg", "JPEG", exif=exif)
    backend = server.backend(longest_edge=40)
    outcomes_of(backend, [requests_for(["What?"], media=media)])
    [sent] = server.calls[0].images
    assert sent.size == (20, 40)
    assert not sent.getexif()
    assert sent.tobytes() == backend.arguments.preprocess(media).images[0].tobytes()


def test_a_video_goes_as_its_frames_up_to_the_question(server, tmp_path):
    clip = Media.of("count.mp4", write_clip(tmp_path / "count.mp4", numbered(6)))
    outcomes_of(server.backend(), [requests_for(["What?"], media=replace(clip, video=True, until=2))])
    assert [number_of(image) for image in server.calls[0].images] == [0, 1, 2]


@pytest.mark.parametrize("arguments", [{}, {"omit": "stop"}], ids=["by the server", "by us"])
@pytest.mark.parametrize(
    ("tokens", "kept"),
    [(("Quay", "\n", "and", " on"), 2), (("\n", "Quay", ".\nSo", " on"), 3), (("Quay",), 2)],
)
def test_a_stop_string_ends_a_reply_but_not_in_leading_space(server, arguments, tokens, kept):
    server.script = lambda call: says(call, *tokens)
    reply = server.ask(decoding=LINE, **arguments).values[GREEDY]
    assert (reply.text.rstrip("."), reply.logprobs, reply.truncated) == ("Quay", (HALF,) * kept, False)


def test_an_empty_reply_that_the_model_ended_is_an_answer(server):
    server.script = says
    assert server.ask(decoding=LINE).values[GREEDY] == Reply("", (), (HALF,), None)
    assert server.ask(logprobs=False).values[GREEDY] == Reply("", (), None, None)


def test_a_follow_up_continues_from_the_stored_reply(server):
    server.script = lambda call: completion("True", [step({"True": 0.5, " False": 0.2, " True": 0.1, "Truly": 0.1})])
    request = Request(Prompt(SIGN, "What?"), (VERDICT,), Reply("Dock 4", (), None, None))
    [outcome] = outcomes_of(server.backend(), [ImageRequests(SIGN, [request])])
    [call] = server.calls
    assert call.body["messages"][1:] == [
        {"role": "assistant", "content": "Dock 4"},
        {"role": "user", "content": "True or False?"},
    ]
    assert call.body["top_logprobs"] == 20
    assert np.exp(outcome.values[VERDICT]) == pytest.approx([0.6, 0.2])


def probabilities(need, *listed):
    steps = [Step.model_validate(step(tokens)) for tokens in listed]
    return np.exp(find_options(need.options, steps).logprobs())


def test_a_digit_after_a_lone_space_counts():
    found = probabilities(RATING, {" ": 0.8, "5": 0.1, "So": 0.05}, {"5": 0.5, "4": 0.25, "x": 0.01}, {"1": 0.9})
    assert found == pytest.approx([0.002, 0.002, 0.002, 0.2, 0.5])


def test_an_option_of_several_tokens_counts():
    assert probabilities(VERDICT, {"Fal": 0.6, "True": 0.3}, {"se": 0.5})[1] == pytest.approx(0.3)


def test_an_option_later_in_the_reply_does_not_count():
    true, false = probabilities(VERDICT, {"Not": 0.9, "It": 0.01}, {" True": 0.99})
    assert true == false < 0.01


def test_an_unlisted_option_gets_half_of_the_most_that_it_could_have():
    assert probabilities(VERDICT, {"True": 0.6, "Yes": 0.1}) == pytest.approx([0.6, 0.05])
    assert probabilities(VERDICT, {"True": 0.98}) == pytest.approx([0.98, 0.01])


@pytest.mark.parametrize("unknown", [-9999, -3.4e38, None])
def test_a_floored_logprob_is_not_a_sighting(unknown):
    listed = step({"Yes": 0.9, "True": 0.1})
    listed["top_logprobs"][1]["logprob"] = unknown
    assert find_options(VERDICT.options, [Step.model_validate(listed)]).blind


TOKENS = st.sampled_from(["", " ", "1", " 1", "2", "3", " 5", "10", "No"])


@given(st.lists(st.dictionaries(TOKENS, st.floats(1e-30, 1), min_size=1), max_size=3))
def test_options_are_finite_and_unlisted_ones_tie_below_the_rest(weights):
    listed = [{token: weight / sum(each.values()) for token, weight in each.items()} for each in weights]
    listed = find_options(RATING.options, [Step.model_validate(step(each)) for each in listed])
    logprobs, seen = listed.logprobs(), np.array([logprob is not None for logprob in listed.seen])
    assert np.isfinite(logprobs).all()
    assert np.exp(logprobs).sum() <= 1 + 1e-5
    assert len(set(logprobs[~seen])) <= 1
    assert logprobs[~seen].max(initial=-np.inf) < logprobs[seen].min(initial=np.inf)


def test_questions_run_together_and_visits_are_read_as_needed(server):
    together, read = threading.Barrier(3, timeout=20), []

    def script(call):
        together.wait()
        return says(call, call.question)

    def image_requests():
        for index in range(12):
            read.append(index)
            yield requests_for([f"Q{index}"])

    server.script = script
    done = []
    for batch in server.backend(concurrency=3).collect(image_requests()):
        assert len(read) <= len(done) + 4
        assert len(server.calls) <= len(done) + 3
        done += batch
    assert len(done) == 12
    assert all(outcome.values[GREEDY].text == outcome.request.prompt.text for outcome in done)


def test_a_slow_question_holds_up_no_other_and_close_cancels_it(server):
    server.script = lambda call: HANG if call.question == "slow" else says(call, "ok")
    backend = server.backend()
    [outcome] = next(backend.collect([requests_for(["slow", "quick"])]))
    backend.close()
    assert outcome.request.prompt.text == "quick"


def test_it_runs_inside_an_event_loop_as_in_a_notebook(server):
    async def cell():
        return server.ask()

    assert asyncio.run(cell()).values[GREEDY].text == "Pier 9"


def test_refusals():
    plain, mute = backend_for(base_url=LOCAL), backend_for(base_url=LOCAL, logprobs="false")
    assert not any(map(plain.refusal, (GREEDY, Samples(), Reprompt("x"), TokenLogprobs(), VERDICT)))
    assert not any(map(mute.refusal, (GREEDY, Samples(), Reprompt("x"))))
    assert all("logprobs=false" in mute.refusal(need) for need in (TokenLogprobs(), VERDICT))
    assert "--model hf" in plain.refusal(HiddenStates())


@pytest.mark.parametrize(
    "change",
    [
        {"base_url": "http://127.0.0.1:8001/v1"},
        {"base_url": "http://127.0.0.1:8000/other/v1"},
        {"pretrained": "other"},
        {"revision": 2},
        {"longest_edge": 512},
        {"hosted": True},
        {"omit": ["seed"]},
        {"logprobs": False},
        {"top_logprobs": 5},
    ],
)
def test_what_can_change_evidence_is_in_the_settings_and_flags(change, monkeypatch, tmp_path):
    arguments = {"base_url": LOCAL} | change
    backend = backend_for(**arguments)
    assert backend.settings() != backend_for(base_url=LOCAL).settings()
    monkeypatch.setenv("OPENAI_BASE_URL", arguments["base_url"])
    assert find_backend(ModelConfig(**backend.flags()), tmp_path).settings() == backend.settings()
    assert "127.0.0.1" not in repr((backend.settings(), backend.flags()))


@pytest.mark.parametrize(
    "change",
    [
        {"base_url": f" {LOCAL}/ "},
        {"base_url": f"{LOCAL}/chat/completions"},
        {"base_url": "HTTP://ann:pw@127.0.0.1:8000/v1?token=t"},
        {"concurrency": 2, "timeout": 5, "retries": 0},
    ],
)
def test_what_cannot_is_not(change):
    assert backend_for(**{"base_url": LOCAL} | change).settings() == backend_for(base_url=LOCAL).settings()


def test_only_openai_itself_is_named_and_hosted_by_default():
    official = backend_for(base_url="https://api.openai.com/v1").settings()
    assert (official["server"], official["hosted"]) == ("https://api.openai.com/v1", True)
    assert backend_for(base_url="https://api.openai.com.example/v1").settings()["hosted"] is False


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"base_url": None}, "set OPENAI_BASE_URL"),
        ({"base_url": "localhost:8000/v1"}, "must be a URL"),
        ({"base_url": "http://ann:hush/hush@127.0.0.1/v1"}, "percent-encoded"),
        ({"base_url": "http://ann:12#hush@127.0.0.1/v1"}, "percent-encoded"),
        ({"base_url": "http://[::1/v1?key=hush"}, "must be a URL"),
        ({"api_key": "hush"}, "set OPENAI_API_KEY"),
        ({"model": "other"}, "keep one"),
        ({"num_concurrent": "4"}, "did you mean 'concurrency'"),
        ({"omit": "messages"}, "omit"),
        ({"concurrency": "0"}, "concurrency"),
    ],
)
def test_mistakes_in_the_arguments(arguments, message, monkeypatch):
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    with pytest.raises(HarnessError, match=message) as caught:
        backend_for(**{"base_url": LOCAL} | arguments)
    assert "hush" not in str(caught.value)


LISTED = [step({" Pier": 0.6, " Tier": 0.1, " Peer": 0.2}), step({" 9": 0.5, " 8": 0.3, " 0": 0.1})]


def top_logprobs(server, k, stored=None):
    server.script = lambda call: completion(" Pier 9", LISTED)
    request = Request(Prompt(SIGN, "What is written?"), (TopLogprobs(k),), stored)
    [outcome] = outcomes_of(server.backend(top_logprobs=3), [ImageRequests(SIGN, [request])])
    return outcome


@pytest.mark.parametrize("stored", [None, Reply("Pier 9", (), (math.log(0.6), math.log(0.5)))])
def test_top_logprobs_take_one_request_for_a_fresh_or_a_stored_reply(server, stored):
    outcome = top_logprobs(server, 2, stored)
    np.testing.assert_allclose(np.exp(outcome.values[TopLogprobs(2)]), [[0.6, 0.2], [0.5, 0.3]], rtol=1e-6)
    assert [call.body["top_logprobs"] for call in server.asked()] == [3]


def test_top_logprobs_fail_where_the_server_lists_too_few(server):
    assert "listed fewer than 4 tokens" in top_logprobs(server, 4).error


@pytest.mark.parametrize("stored", [Reply("Pier 8", (), (-1.0, -1.0)), Reply("Pier 9", (), (-1.0, -1.0, -1.0))])
def test_top_logprobs_fail_where_the_server_now_has_other_text_or_tokens(server, stored):
    assert "another reply than the stored one" in top_logprobs(server, 2, stored).error
