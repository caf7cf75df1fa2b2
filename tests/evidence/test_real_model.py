"""The guide's three plugins, installed as a package, from `check-method` to a gate on SmolVLM-256M's real weights."""

import shutil
from contextlib import closing

import pytest
from PIL import Image

import harness
from tests.evidence.guide import EXAMPLES, install
from tests.pictures import sign
from tests.projects import TASK, Project, timeless

MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
THREE = ("margin", "crop_agreement", "second_opinion")
WORDS = ("STOP", "EXIT", "OPEN", "SALE", "TAXI", "BANK", "PARK", "MILK")
MORE_WORDS = ("FISH", "BOOK", "CAFE", "SHOP", "POST", "ROAD")
QUESTION = "What word is written? Answer with one word."
METHOD_ARGS = {"second_opinion": {"model": MODEL, "longest_edge": 384}}  # the same weights, on fewer pixels


def poster(word):
    """The word's box is the middle half of the width, and the middle quarter of the height."""
    image = Image.new("RGB", (512, 384), "white")
    image.paste(sign(word, (256, 96)), (128, 144))
    return image


def draw(folder, words):
    project, shared = Project(folder, MODEL), {"question": QUESTION, "region": [0.25, 0.375, 0.75, 0.625]}
    (folder / "signs.yaml").write_text(TASK.replace("exact", "anls") + "doc_to_region: region\n")
    for word in words:
        poster(word).save(folder / f"{word}.png")
    project.write_rows([{"id": word, "image": f"{word}.png", "answer": word, **shared} for word in words])
    return project


@pytest.fixture(scope="module")
def posters(tmp_path_factory):
    project = draw(tmp_path_factory.mktemp("posters"), WORDS)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(install(project.folder, "three_plugins", {name: EXAMPLES[name] for name in THREE}))
        yield project


def settings(**changes):
    return {"methods": ",".join(THREE), "method_args": METHOD_ARGS, "model_args": {"longest_edge": 512}} | changes


@pytest.fixture(scope="module")
def first(posters):
    return posters.run(**settings(perturb="occlusion", export=posters.folder / "posters.zip"))


def confidences(run, perturbation=None):
    own = (result for result in run.results if result.identity.perturbation == perturbation)
    return {result.identity.method: result.questions.confidence for result in own if result.role == "method"}


def test_they_are_short_and_pass_check_method(posters, cli):
    assert max(len(EXAMPLES[name].splitlines()) for name in THREE) <= 40
    assert cli("check-method", *THREE).status == 0


def test_they_trust_what_the_model_plainly_reads(first):
    assert first.complete
    found = confidences(first)
    assert sorted(found) == sorted(THREE)
    assert found["crop_agreement"] == found["second_opinion"] == [1] * len(WORDS)
    assert min(found["margin"]) > max(confidences(first, "occlusion")["margin"])


def test_a_second_run_loads_no_model(posters, first, asked):
    assert timeless(posters.run(**settings(perturb="occlusion")).results) == timeless(first.results)
    assert asked == []


def test_a_bundle_needs_no_image_and_no_model(posters, first, asked, tmp_path, monkeypatch):
    monkeypatch.setattr("harness.evidence.backends.find_backend", lambda *_: pytest.fail("a model was looked for"))
    monkeypatch.setattr(Image, "open", lambda *_, **__: pytest.fail("an image was opened"))
    bundle = shutil.copy(posters.folder / "posters.zip", tmp_path)
    run = harness.run(bundle=bundle, methods=",".join(THREE), method_args=METHOD_ARGS, output_path=tmp_path / "runs")
    for perturbation in (None, "occlusion"):
        assert confidences(run, perturbation) == confidences(first, perturbation)
    assert asked == []


def test_the_crop_sees_the_occluded_image(posters, first, monkeypatch):
    from three_plugins.crop_agreement import Crop, CropAgreement

    read, score = [], CropAgreement.score

    def noting(self, answers):
        read.extend(reply.answer.upper() for reply in answers[Crop(self.share)])
        return score(self, answers)

    monkeypatch.setattr(CropAgreement, "score", noting)
    posters.run(**settings(methods="crop_agreement", method_args={}))
    clean = read.copy()
    read.clear()
    run = posters.run(**settings(methods="crop_agreement", method_args={}, perturb="occlusion"))
    for answer in clean:
        read.remove(answer)
    hidden = confidences(run, "occlusion")["crop_agreement"]
    assert set(clean) == set(WORDS)
    assert len(read) >= len(hidden) > 0
    assert not set(read) & set(WORDS)


@pytest.mark.parametrize("method", THREE)
def test_a_gate_decides_on_a_new_poster(posters, method, tmp_path):
    """A threshold on the margin turns some right answers away, so it takes more posters to certify."""
    labelled = draw(tmp_path, WORDS + MORE_WORDS if method == "margin" else WORDS)
    own = {name: arguments for name, arguments in METHOD_ARGS.items() if name == method}
    flags = labelled.settings(
        model_args={"longest_edge": 512}, output_path=tmp_path / "gate", cache_dir=posters.folder / "cache"
    )
    certificate = harness.fit_gate(**flags, method=method, method_args=own, max_error=0.9)
    with closing(harness.Gate.load(tmp_path / "gate", device="cpu")) as gate:
        decision = gate.ask(poster("HOTEL"), QUESTION)
    assert (decision.answer.upper(), decision.certified) == ("HOTEL", True)
    assert decision.confidence > 0.3 if method == "margin" else decision.accepted
    assert decision.accepted == (decision.confidence >= certificate.threshold(decision.field))
