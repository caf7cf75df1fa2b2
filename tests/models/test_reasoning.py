"""Checkpoints that reason before they answer, on the fast path (Qwen3-VL) and the general one (LLaVA)."""

import functools
from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoModelForImageTextToText, AutoProcessor

from harness.core.candidates import Candidates, ForcedState, at_depths
from harness.core.evidence import HiddenStates
from harness.core.example import Decoding
from harness.core.needs import GREEDY
from harness.core.tuning import Recipe, Tuned
from harness.models import ModelConfig, find_backend
from harness.models.chat import Chat
from harness.models.decoding import Reasoning, SequenceState
from tests.models.reference import CAUTION, EVERYTHING, SAMPLES, VERDICT, Eager, assert_close, collect, requests_for
from tests.pictures import as_media, sign
from tests.tiny_models import BUILDERS, save_random_model

PATHS = ["qwen3_vl", "llava"]
ENDINGS = {
    "always": "<think>\n",
    "switch": "<think>\n{% if enable_thinking is defined and enable_thinking is false %}\n\n</think>\n\n{% endif %}",
    "off": "{% if enable_thinking is defined and enable_thinking %}<think>\n{% endif %}",
    "itself": "",
}
IMAGE = sign("50", (128, 64))
QUESTION = "What does the sign say?"
TOLERANCE = 1e-4


@pytest.fixture(scope="module")
def reasoning(tmp_path_factory):
    """A random model whose template ends in one of `ENDINGS`."""

    @functools.cache
    def folder(family, ending):
        config, processor = BUILDERS[family]()
        processor.tokenizer.add_tokens(["<think>", "</think>"])
        config.text_config.vocab_size = len(processor.tokenizer)
        processor.chat_template = processor.chat_template.replace("assistant\n", f"assistant\n{ENDINGS[ending]}")
        path = save_random_model(config, processor, tmp_path_factory.mktemp("reasoning"))
        model = AutoModelForImageTextToText.from_pretrained(path)
        teach_marks(model, processor.tokenizer, opens=ending == "itself")
        model.save_pretrained(path)
        return path

    return folder


@torch.no_grad()
def teach_marks(model, tokenizer, opens):
    """A token's embedding is made to call for the next: "\\n" for an opening mark, and one in ten for a closing one."""
    read, write = model.get_input_embeddings().weight, model.get_output_embeddings().weight
    newline, opening, closing, first = (tokenizer.encode(text)[-1] for text in ("\n", "<think>", "</think>", "a"))
    read[:, :3], write[:, :3] = 0, 0
    write[tokenizer.eos_token_id] = 0
    calls = [(slice(0, 256, 10), closing), (closing, first), *[(newline, opening)] * opens]
    for axis, (before, after) in enumerate(calls):
        read[before, axis], write[after, axis] = 30, 2


def backend_of(folder, tmp_path, **arguments):
    config = ModelConfig(model=str(folder), model_args={"dtype": "float32", **arguments}, device="cpu", sampler="hf")
    return find_backend(config, tmp_path)


def eager_of(folder):
    model = AutoModelForImageTextToText.from_pretrained(folder, attn_implementation={"text_config": "eager"})
    return Eager(model, AutoProcessor.from_pretrained(folder))


def reasoned(eager, inputs):
    """The greedy reasoning, by plain passes."""
    tokens, closing = [], eager.processor.tokenizer.convert_tokens_to_ids("</think>")
    while closing not in tokens:
        tokens.append(int(eager.forward(inputs, tokens)[0][-1].argmax()))
    return tuple(tokens)


@pytest.mark.parametrize("ending", ["always", "itself"])
@pytest.mark.parametrize("family", PATHS)
def test_all_evidence_is_that_of_a_plain_pass_after_the_reasoning(reasoning, tmp_path, family, ending):
    backend, eager = backend_of(reasoning(family, ending), tmp_path), eager_of(reasoning(family, ending))
    needs = (*EVERYTHING, Candidates(2), ForcedState("50"))
    [values] = collect(backend, [requests_for(as_media(IMAGE), [QUESTION], needs, max_new_tokens=3)]).values()
    inputs, reply = eager.inputs(IMAGE, QUESTION), values[GREEDY]
    assert reply.reasoning == reasoned(eager, inputs)
    assert (len(reply.tokens), reply.text[0]) == (3, "a")

    def internals(own, greedy=False):
        extended = eager.extended(inputs, own.reasoning)
        return eager.internals(extended, *eager.check_reply(extended, own, TOLERANCE, greedy))

    for need, expected in internals(reply, greedy=True).items():
        assert_close(values[need], expected, TOLERANCE, need.kind)
    assert any(sample.reasoning != reply.reasoning for sample in values[SAMPLES])
    for sample in values[SAMPLES]:
        internals(sample)
    for candidate in values[Candidates(2)]:
        assert_close(candidate.state, at_depths(internals(candidate)[HiddenStates()]), TOLERANCE, "candidate")
    forced = eager.forward(eager.extended(inputs, reply.reasoning), list(backend.engine.chat.as_reply("50", 3)))[1]
    assert_close(values[ForcedState("50")], at_depths(forced[:, -3:].mean(1)), TOLERANCE, "forced")
    again = eager.inputs(IMAGE, CAUTION.ask(QUESTION))
    eager.check_reply(eager.extended(again, reasoned(eager, again)), values[CAUTION], TOLERANCE)
    second = eager.inputs(IMAGE, QUESTION, reply.text, VERDICT.prompt)
    expected = eager.follow_up(eager.extended(second, reasoned(eager, second)), VERDICT)
    assert_close(values[VERDICT], expected, TOLERANCE, "follow-up")
    assert Candidates(2).decode(Candidates(2).encode(values[Candidates(2)])) == values[Candidates(2)]


@pytest.mark.parametrize("family", PATHS)
def test_a_reply_that_never_leaves_its_reasoning_fails(reasoning, tmp_path, family):
    backend = backend_of(reasoning(family, "itself"), tmp_path, max_reasoning_tokens=1)
    [[outcome]] = backend.collect([requests_for(as_media(IMAGE), [QUESTION])])
    assert "never left its reasoning within 1 tokens" in outcome.error


def test_a_new_adapter_gives_its_verdict_outside_the_reasoning(reasoning, tmp_path):
    """Until it is trained, an adapter changes nothing."""
    backend, eager = backend_of(reasoning("qwen3_vl", "always"), tmp_path), eager_of(reasoning("qwen3_vl", "always"))
    [(prompt, values)] = collect(
        backend, [requests_for(as_media(IMAGE), [QUESTION], (GREEDY,), max_new_tokens=3)]
    ).items()
    reply, lora_model = values[GREEDY], backend.tuner.lora_model
    judging = Tuned(("True", "False"), VERDICT.prompt, Recipe(1, 0.1, 1, 1, 1, 1, 0))
    with torch.no_grad(), lora_model.adapted(judging):
        [verdict], [continued] = (
            lora_model.read(need, [(prompt, reply)]) for need in (judging, replace(judging, prompt=None))
        )
    second = eager.extended(
        eager.inputs(IMAGE, QUESTION, reply.text, VERDICT.prompt), lora_model.chat.encode("\n</think>\n\n")
    )
    assert_close(verdict.options.numpy(), eager.follow_up(second, judging), TOLERANCE, "verdict")
    assert_close(continued.reply.numpy(), reply.logprobs, TOLERANCE, "reply")
    backend.tuner.close()


def test_thinking_is_off_unless_it_is_asked_for(reasoning, tmp_path):
    off, on = (Chat.load(backend_of(reasoning("llava", "switch"), tmp_path, thinking=value)) for value in (False, True))
    assert off.render(("image",), ("?",)).endswith("assistant\n<think>\n\n</think>\n\n")
    assert on.render(("image",), ("?",)).endswith("assistant\n<think>\n")
    assert on.render(("image",), ("?", "I guess")) == off.render(("image",), ("?", "I guess"))


@pytest.mark.parametrize(
    ("ending", "thinking", "keyed"),
    [
        ("always", False, True),
        ("switch", False, True),
        ("off", True, True),
        ("off", False, False),
        ("itself", False, False),
    ],
)
def test_keys_change_only_where_the_template_thinks(reasoning, tmp_path, ending, thinking, keyed):
    backend = backend_of(reasoning("llava", ending), tmp_path, thinking=thinking, max_reasoning_tokens=9)
    assert backend.settings().keys() - {"backend", "revision", "dtype", "longest_edge", "video"} == (
        {"thinking"} if keyed else set()
    )
    flags = backend.flags()["model_args"]
    assert (flags["max_reasoning_tokens"], flags.get("thinking", False)) == (9, thinking)


@pytest.fixture(scope="module")
def chat(tiny_model, tmp_path_factory):
    """Its marks take a token for each character."""
    return Chat.load(backend_of(tiny_model("llava"), tmp_path_factory.mktemp("cache"), max_reasoning_tokens=40))


def written(chat, tokens, decoding, room=1000):
    sequence = SequenceState(chat, decoding, reasoning=Reasoning(chat, ("?",), room) if room else None)
    for token in (*tokens, min(chat.end_tokens)):
        if not sequence.done:
            sequence.add(token, -1.0)
    return sequence


DECODINGS = st.builds(Decoding, max_new_tokens=st.integers(1, 6), until=st.sampled_from([(), ("\n",), ("t", ".")]))


@given(st.text("<th.\n", max_size=8), st.text("a.\n<", max_size=12), DECODINGS)
def test_an_answer_is_the_same_with_and_without_reasoning(chat, answer, thought, decoding):
    plain = written(chat, chat.encode(answer), decoding, room=0).reply()
    assert written(chat, chat.encode(answer), decoding).reply() == plain
    answer, before = answer.lstrip(), chat.encode(f"\n<think>{thought}</think>\n\n")
    sequence = written(chat, [*before, *chat.encode(answer)], decoding)
    assert sequence.error() is None
    assert sequence.reply() == replace(written(chat, chat.encode(answer), decoding).reply(), reasoning=tuple(before))


@pytest.mark.parametrize(
    ("thought", "room", "cause"), [("a", 99, "ended its turn"), ("a" * 50, 99, "40 tokens"), ("a" * 50, 20, "context")]
)
def test_why_reasoning_did_not_end(chat, thought, room, cause):
    assert cause in str(written(chat, chat.encode(f"<think>{thought}"), Decoding(), room).error())


def test_one_token_may_hold_the_end_of_the_mark_and_the_start_of_the_answer(tiny_model, tmp_path):
    chat = Chat.load(backend_of(tiny_model("llava"), tmp_path))
    chat.tokenizer.add_tokens([">4"])
    sequence = written(chat, chat.encode("<think>a</think>42"), Decoding())
    assert (sequence.reply().text, chat.decode(sequence.before_answer())) == ("42", "<think>a</think>")
