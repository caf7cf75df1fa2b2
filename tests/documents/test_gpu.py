"""The document models on a GPU, against the CPU."""

import pytest

from harness.core.candidates import Candidates, ForcedState
from harness.core.evidence import AttentionMap, HiddenStates, PromptAttention, Samples, VisualAttention
from tests.documents.pages import KINDS, ask, values
from tests.models.reference import assert_same_values

pytestmark = pytest.mark.gpu

NEEDS = (
    Samples(3),
    Candidates(3),
    HiddenStates(),
    ForcedState("9.00"),
    PromptAttention(16),
    VisualAttention(),
    AttentionMap(),
)


@pytest.mark.parametrize("kind", KINDS)
def test_the_evidence_is_the_cpus(backend, kind):
    on_gpu, on_cpu = (values(backend(kind, device, dtype="float32"), *NEEDS) for device in ("cuda", "cpu"))
    assert_same_values(on_gpu, on_cpu, 1e-4)


@pytest.mark.parametrize("kind", KINDS)
def test_the_default_precision_gives_every_kind_of_evidence_and_its_cost(backend, kind):
    outcome = ask(backend(kind, "cuda"), *NEEDS, timed=(Samples(3),))
    assert (outcome.error, outcome.values.keys() >= set(NEEDS)) == (None, True)
    assert outcome.costs[Samples(3)]["seconds"] > 0
