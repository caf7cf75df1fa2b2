"""The vLLM backend against the hf one, with no vLLM: a small eager model does the jobs in place of its process."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import harness
from harness.core.candidates import Candidates
from harness.core.errors import QuestionError
from harness.core.evidence import Samples
from harness.core.example import Decoding, Prompt
from harness.core.media import InMemory, Media
from harness.core.needs import GREEDY
from harness.evidence import Collector
from harness.models import ImageRequests, ModelConfig, Request, find_backend
from harness.models.hf import HFBackend
from harness.models.vllm.process import VLLMOutput
from tests.models.reference import CAUTION, SAMPLES, VERDICT, assert_close, assert_same_values, collect, requests_for
from tests.models.test_reasoning import eager_of, reasoning  # noqa: F401
from tests.pictures import as_media, sign
from tests.projects import by_method
from tests.vllm.conftest import CONTEXT

NEEDS = (GREEDY, CAUTION, VERDICT)
QUESTION = "What is written?"
PICTURE = sign("Gate 4", (112, 56))
UNSAID = ("<one>", "<two>", "<three>", "<four>")
REFUSED_SIZE, MISREAD_SIZE = (84, 56), (140, 56)


class EagerProcess:
    """It expands a prompt's placeholder, stops and lists log-probabilities as vLLM does."""

    def __init__(self, options, device):
        self.eager, self.jobs, self.context = eager_of(options["model"]), [], options["max_model_len"]

    def generate(self, jobs):
        if any(job.prompt["multi_modal_data"]["image"][0].size == REFUSED_SIZE for job in jobs):
            raise QuestionError("vLLM refused it")
        self.jobs += jobs
        return [self.write(*job) for job in jobs]

    def write(self, prompt, sampling):
        processor, [image] = self.eager.processor, prompt["multi_modal_data"]["image"]
        given = prompt["prompt_token_ids"]
        split = given.index(self.eager.model.config.image_token_id) + 1
        shown = PICTURE if image.size == MISREAD_SIZE else image
        head = processor(text=[processor.decode(given[:split])], images=[shown], return_tensors="pt")
        inputs = self.eager.extended(head, given[split:])
        assert inputs["input_ids"].shape[1] + sampling["max_tokens"] <= self.context
        assert len(sampling.get("stop", ())) <= 4
        random, tokens, steps = np.random.default_rng(sampling.get("seed")), [], []
        while len(tokens) < sampling["max_tokens"]:
            with torch.no_grad():
                logits = self.eager.model(**self.eager.extended(inputs, tokens)).logits[0, -1]
            logprobs = logits.double().log_softmax(-1).numpy()
            drawn = logprobs + sampling["temperature"] * random.gumbel(size=len(logprobs))
            drawn[self.eager.model.config.image_token_id] = -np.inf  # the next whole pass would want pixels for it
            tokens.append(int(drawn.argmax()))
            steps.append({each: logprobs[each] for each in (tokens[-1], *sampling.get("logprob_token_ids", ()))})
            text = processor.decode(tokens)
            if tokens[-1] in sampling["stop_token_ids"] or any(stop in text for stop in sampling.get("stop", ())):
                break
        return VLLMOutput(inputs["input_ids"][0].numpy(), tuple(tokens), steps)

    def close(self):
        pass


@pytest.fixture
def pair(tiny_model, tmp_path, monkeypatch):
    monkeypatch.setattr("harness.models.vllm.require_extra", lambda *_: None)
    monkeypatch.setattr("harness.models.vllm.EngineProcess", EagerProcess)

    def backends(folder=None, **arguments):
        arguments = {"pretrained": str(folder or tiny_model()), **arguments}
        configs = (ModelConfig(model=kind, model_args=arguments, sampler=kind, device="cpu") for kind in ("vllm", "hf"))
        return [find_backend(config, tmp_path) for config in configs]

    return backends


def assert_agree(vllm, hf, images):
    found, expected = collect(vllm, images), collect(hf, images)
    for prompt, values in expected.items():
        assert_same_values(found[prompt], values, 1e-4)
        assert replace(found[prompt][GREEDY], logprobs=None) == replace(values[GREEDY], logprobs=None, entropies=None)
    return found


def errors(backend, images):
    return [outcome.error for batch in backend.collect(images) for outcome in batch]


def test_replies_and_follow_ups_equal_the_hf_backends(pair):
    images = [requests_for(as_media(each), [QUESTION, "Why?"], NEEDS, 4) for each in (PICTURE, sign("Exit", (56, 84)))]
    found = assert_agree(*pair(), images)
    assert len({values[GREEDY].logprobs for values in found.values()}) == 4


def test_a_fifth_stop_string_and_an_opening_give_the_same_reply(pair):
    vllm, hf = pair()
    plain = Prompt(as_media(PICTURE), QUESTION, Decoding(max_new_tokens=12))
    whole = collect(hf, [ImageRequests(plain.media, [Request(plain, (GREEDY,))])])[plain][GREEDY]
    stopped = replace(plain, decoding=Decoding(max_new_tokens=12, until=(*UNSAID, whole.text[len(whole.text) // 2])))
    requests = [Request(prompt, (GREEDY,)) for prompt in (stopped, replace(plain, opening="Maybe"))]
    assert len(assert_agree(vllm, hf, [ImageRequests(plain.media, requests)])[stopped][GREEDY].tokens) < 12


@pytest.mark.parametrize("ending", ["always", "itself"])
def test_reasoning_is_passed_over_as_in_the_hf_backend(pair, reasoning, ending):  # noqa: F811
    backends = pair(reasoning("qwen3_vl", ending), max_reasoning_tokens=200)
    [values] = assert_agree(*backends, [requests_for(as_media(PICTURE), [QUESTION], NEEDS, 3)]).values()
    assert values[GREEDY].reasoning


def test_reasoning_that_never_ends_fails_as_in_the_hf_backend(pair, reasoning):  # noqa: F811
    images = [requests_for(as_media(PICTURE), [QUESTION], NEEDS, 3)]
    found, expected = (errors(each, images) for each in pair(reasoning("qwen3_vl", "itself"), max_reasoning_tokens=1))
    assert found == expected
    assert "raise max_reasoning_tokens" in found[0]


def test_each_sample_is_a_job_with_its_own_seed_and_raw_log_probabilities(pair):
    vllm, _ = pair()
    image = requests_for(as_media(PICTURE), [QUESTION], (Samples(3, 2.0),), 3)
    [values] = collect(vllm, [image]).values()
    process = vllm.engine.process.running
    drawn = [(job.sampling["temperature"], job.sampling["seed"]) for job in process.jobs[1:]]
    assert drawn == [(2.0, image.requests[0].sample_seed(index)) for index in range(3)]
    for sample in values[Samples(3, 2.0)]:
        logprobs = process.eager.forward(process.eager.inputs(PICTURE, QUESTION), list(sample.tokens))[0]
        assert_close(sample.logprobs, logprobs[range(len(sample.tokens)), sample.tokens], 1e-4, "a sample")


def test_a_stored_reply_is_not_written_again_and_its_follow_up_is_timed(pair):
    vllm, hf = pair()
    [(prompt, values)] = collect(hf, [requests_for(as_media(PICTURE), [QUESTION], NEEDS, 4)]).items()
    request = Request(prompt, (VERDICT,), values[GREEDY], timed=(VERDICT,))
    [[outcome]] = vllm.collect([ImageRequests(prompt.media, [request])])
    assert_close(outcome.values[VERDICT], values[VERDICT], 1e-4, "follow-up")
    assert {job.sampling["max_tokens"] for job in vllm.engine.process.running.jobs} == {1}
    assert outcome.costs[VERDICT]["hardware"] == "vLLM"
    assert outcome.costs[VERDICT]["seconds"] > 0


def test_a_bad_input_fails_alone(pair):
    images = [
        requests_for(Media.of("broken.png", InMemory(b"no image")), [QUESTION], NEEDS),
        requests_for(as_media(sign("A", REFUSED_SIZE), "refused.png"), [QUESTION], NEEDS),
        requests_for(as_media(sign("B", MISREAD_SIZE), "misread.png"), [QUESTION], NEEDS),
        requests_for(as_media(PICTURE), ["x" * CONTEXT, "x" * (CONTEXT - 60), QUESTION], (GREEDY, VERDICT), 2),
    ]
    broken, refused, misread, too_long, too_long_to_follow, fine = errors(pair()[0], images)
    assert broken.startswith("broken.png: not an image")
    assert refused == "refused.png: vLLM refused it"
    assert "prompt tokens differ from transformers'" in misread
    assert "max_model_len" in too_long
    assert "max_model_len" in too_long_to_follow
    assert fine is None


def test_an_overflow_is_a_failure(pair):
    vllm, _ = pair()
    vllm.load()
    vllm.engine.process.running.eager.model.get_output_embeddings().weight.data.fill_(torch.nan)
    assert "overflowed" in errors(vllm, [requests_for(as_media(PICTURE), [QUESTION], (GREEDY, SAMPLES), 2)])[0]


def test_outcomes_come_in_bounded_rounds(pair, monkeypatch):
    monkeypatch.setattr("harness.models.vllm.ROUND_QUESTIONS", 2)
    batches = pair()[0].collect([requests_for(as_media(PICTURE), "abcde", (GREEDY,), 1)])
    assert [len(batch) for batch in batches] == [2, 2, 1]


def test_samples_are_drawn_once_and_before_the_model_loads(pair, project, costs, monkeypatch):
    outcomes, loads, keep = [], [], Collector._keep
    monkeypatch.setattr(Collector, "_keep", lambda self, outcome: outcomes.append(outcome) or keep(self, outcome))
    monkeypatch.setattr("harness.models.runtime._sample", lambda *_: pytest.fail("transformers drew a sample"))
    for owner, name in ((HFBackend, "load_engine"), (EagerProcess, "__init__")):
        load = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *own, load=load: loads.append(type(own[0])) or load(*own))
    settings, bundle = {"sampler": "vllm", "limit": 24, "folds": 3}, project.folder / "evidence.zip"
    methods = {"methods": "honestvqa", "method_args": {"honestvqa": {"alternatives": 2}}}
    result = by_method(project.run(**methods, **settings, export=bundle))["honestvqa"]
    assert loads == [EagerProcess, HFBackend]
    drawn = {each.request.prompt: each.values[Samples(2)] for each in outcomes if Samples(2) in each.values}
    read = [(each, value) for each in outcomes for need, value in each.values.items() if isinstance(need, Candidates)]
    assert len(read) == len(drawn) == 24 - len(result.failures) > 0  # vLLM misreads one size of image
    for outcome, candidates in read:
        replies = (outcome.values[GREEDY], *drawn[outcome.request.prompt])
        assert [each.tokens for each in candidates] == list(dict.fromkeys(each.tokens for each in replies))
    assert "vLLM" in result.cost.hardware

    outcomes.clear()
    project.run(methods="max_prob", method_args={"max_prob": {"alternatives": 2}}, **settings)
    assert not any(each.values for each in outcomes)
    reopened = harness.run(
        **methods, bundle=bundle, output_path=project.folder / "again", cache_dir=project.folder / "c"
    )
    assert by_method(reopened)["honestvqa"].questions.confidence == result.questions.confidence
