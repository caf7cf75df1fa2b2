"""Running out of memory, with the allocator's real error."""

import pytest
import torch

from harness.core.errors import HarnessError
from harness.core.evidence import HiddenStates
from harness.core.needs import GREEDY
from harness.models import ModelConfig, find_backend
from tests.models.reference import assert_same_values, collect, requests_for
from tests.pictures import as_media, sign

NEEDS = (GREEDY, HiddenStates())
REQUESTS = [
    requests_for(as_media(sign(str(n), (84, 56))), [f"{n}{'?' * 20}", f"{n + 10}{'!' * 20}"], NEEDS) for n in range(5)
]


@pytest.fixture
def backend(tiny_model, device, tmp_path):
    def load(token_limit=None, batch_size="auto"):
        def run_out(_module, _args, kwargs):
            inputs = kwargs.get("input_ids")
            if (kwargs["inputs_embeds"] if inputs is None else inputs).shape[1] > token_limit:
                torch.empty(1 << 50, dtype=torch.uint8, device=device)

        model = {"model": str(tiny_model()), "model_args": {"dtype": "float32"}, "sampler": "hf"}
        loaded = find_backend(ModelConfig(**model, device=device, batch_size=batch_size), tmp_path)
        if token_limit:
            loaded.engine.runner.decoder.register_forward_pre_hook(run_out, with_kwargs=True)
        return loaded

    return load


@pytest.mark.parametrize("token_limit", [150, 80, 40], ids=["two images", "one image", "one question"])
def test_smaller_batches_give_the_same_evidence(backend, token_limit):
    tight, roomy = collect(backend(token_limit), REQUESTS), collect(backend(), REQUESTS)
    for prompt, values in roomy.items():
        assert_same_values(tight[prompt], values, 1e-5)


def test_an_input_that_cannot_fit_alone_is_a_failure(backend):
    poster = requests_for(as_media(sign("big", (560, 560)), "poster.png"), ["One?", "Two?"], NEEDS)
    wordy = requests_for(as_media(sign("ok"), "wordy.png"), ["Short?", "Long? " * 60], NEEDS)
    outcomes = [
        outcome for batch in backend(300).collect([REQUESTS[0], poster, wordy, *REQUESTS[1:]]) for outcome in batch
    ]
    failed = sorted(outcome.error.partition(";")[0] for outcome in outcomes if outcome.error)
    assert len(outcomes) == 14
    assert failed == [f"{name}.png: out of memory even alone" for name in ("poster", "poster", "wordy")]


def test_a_fixed_batch_size_says_what_to_do(backend):
    with pytest.raises(HarnessError, match="--batch_size auto"):
        collect(backend(80, batch_size=4), REQUESTS)
