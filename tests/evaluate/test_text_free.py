"""Bundles with no text, from writing one to checking a submission."""

import hashlib
import json
import lzma
import re
import shutil
import zipfile
from collections import Counter
from contextlib import chdir
from datetime import timedelta

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import harness
from harness.cli import main
from harness.core.calls import Reply
from harness.core.errors import CannotFitError, HarnessError
from harness.core.evidence import HiddenStates
from harness.core.result import Code
from harness.core.text import normalize, similarity
from harness.core.withheld import TextRelations
from harness.evaluate.text_free.columns import TextNumbers, read_column, write_column
from tests.benchmarks.test_downloads import hub  # noqa: F401
from tests.evaluate.test_studies import two_tasks  # noqa: F401
from tests.projects import Project, timeless

SERVED = "token_prob,self_consistency,cocoa,entropy,p_true,svar,rauq,prompt_probe,ensemble_hidden"
NOT_SERVED = {
    "question_only": "reads text",
    "prompt_abstain": "reads text",
    "view_consistency": "reads text",
    "fused": "names of groups",
    "ocr_agreement": "holds no ocr evidence",
    "honestvqa": "holds no candidates evidence",
    "vlm_judge": "holds no adapter",
}
SETTINGS = {"tasks": "signs.yaml", "folds": 2, "seeds": [0, 1], "group_by": "shop", "perturb": "noise", "limit": 48}
SETTINGS |= {"methods": f"{SERVED},fused,question_only,prompt_abstain,view_consistency", "device": "cpu"}
SETTINGS |= {"method_args": {"view_consistency": {"views": 2}}, "cache_dir": "cache"}
PLUGIN = '''
import re
from harness import Method
from harness.core.evidence import Samples
from harness.core.text import normalize

class Votes(Method):
    """The share of samples that give the same answer."""
    name = "votes"

    def needs(self):
        return [Samples()]

    def score(self, answers):
        pairs = zip(answers.replies, answers[Samples()])
        return [sum(normalize(each.answer) == normalize(reply.answer) for each in own) / 5 for reply, own in pairs]

class Digits(Method):
    """Trusts numbers."""
    name = "digits"

    def score(self, answers):
        return [bool(re.search("[0-9]", reply.answer)) for reply in answers.replies]
'''


@pytest.fixture(scope="module")
def published(blank_project, tmp_path_factory):
    """A folder with `results`, `bundles` and `mine`, and the texts of the data that is no longer in it."""
    own = Project(tmp_path_factory.mktemp("author") / "project", blank_project.model)
    shutil.copytree(blank_project.folder, own.folder)
    own.write_rows([row | {"shop": f"Shop of row {at // 4}"} for at, row in enumerate(own.rows())])
    clone = tmp_path_factory.mktemp("clone")
    (clone / "mine").mkdir()
    (clone / "mine" / "votes.py").write_text(PLUGIN)
    with chdir(own.folder):
        (own.folder / "study.yaml").write_text(json.dumps(settings := SETTINGS | {"model": str(own.model)}))
        harness.run(**settings, log_samples=True)
        for name, size in (("main", "100"), ("small", "0")):
            assert main(["bundle", f"{name}.zip", "--config", "study.yaml", "--max_size", size]) == 0
        assert main(["pack", "runs", "-o", str(clone / "results" / "study.results.xz")]) == 0
    (clone / "bundles").mkdir()
    shutil.move(own.folder / "main.zip", clone / "bundles")
    shutil.move(own.folder / "small.zip", clone)
    texts = {each[key] for each in own.samples() for key in ("question", "reply", "media")} | {"shop of row"}
    texts |= {hashlib.sha256(path.read_bytes()).hexdigest() for path in own.folder.glob("*.png")}  # they make the salt
    shutil.rmtree(own.folder)
    return clone, {text for text in texts if len(text) > 5}


@pytest.fixture
def clone(published, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(published[0], tmp_path / "clone"))
    return tmp_path / "clone"


def test_it_holds_no_text(published):
    clone, texts = published
    with zipfile.ZipFile(clone / "bundles" / "main.zip") as archive:
        manifest = archive.read("manifest.json").decode().casefold()
        tables = [pq.read_table(pa.BufferReader(archive.read(name))) for name in archive.namelist()[1:]]
    assert len(texts) > 5
    assert [text for text in texts if json.dumps(text.casefold(), ensure_ascii=False)[1:-1] in manifest] == []
    assert not any(re.search("string|binary", str(field.type)) for table in tables for field in table.schema)


def test_it_gives_the_same_results_with_no_model_or_data(clone, asked):
    run = harness.run(bundle="bundles/main.zip", methods=SERVED)
    stored = {each.relative_path(): each for each in timeless(harness.load_results("results"))}
    assert {each.identity.perturbation for each in run.results} == {None, "noise"}
    assert {each.identity.method for each in run.results} > set(SERVED.split(","))
    for result in timeless(run.results):
        assert result == stored[result.relative_path()]
    assert run.evidence(HiddenStates).shape[0] == len(run.questions()) == 96
    assert "reply" not in run.questions()
    assert asked == []


def test_a_method_that_it_cannot_serve_is_left_out_with_the_reason(clone):
    flags = {"method_args": SETTINGS["method_args"], "include_path": "mine"}
    run = harness.run(bundle="bundles/main.zip", methods=[*NOT_SERVED, "digits"], **flags)
    reasons = {each.method: each.reason for each in run.skipped}
    assert all(words in reasons[name] for name, words in (NOT_SERVED | {"digits": "reads text"}).items()), reasons
    assert {each.role for each in run.results} == {"bound"}
    assert not run.complete


def test_the_greedy_replies_are_kept_whatever_the_size(clone):
    run = harness.run(bundle="small.zip", methods="token_prob,svar")
    assert [each.method for each in run.skipped] == ["svar"]
    assert "token_prob" in {each.identity.method for each in run.results}


def test_from_a_method_file_to_a_checked_row(clone, cli):
    done = cli("run", "--bundle=bundles/main.zip", "--include_path=mine", "--methods=votes", "--beside=results")
    assert done.status == 0
    assert all(re.search(rf"^{name} ", done.out, re.MULTILINE) for name in ("votes", "fused", "always_answer"))
    assert "#2" not in done.out
    pack = clone / "results" / "votes.results.xz"
    assert cli("pack", "runs", "--methods=votes", "-o", pack).status == 0
    check = ("verify", pack, "--include_path=mine", "--strict")
    assert (done := cli(*check)).status == 0
    assert "2 the same, 0 different" in done.out
    assert cli("verify", pack).status == 3  # without its code

    honest = lzma.decompress(pack.read_bytes()).splitlines()
    first = json.loads(honest[0])
    labels, confidences = (np.array(first["questions"][name]) for name in ("label", "confidence"))
    for part, name, forged in (
        ("metrics", "a_acc", [0.99, 0.98, 1]),
        ("about", "title", "Something else"),
        ("details", "late_layers", labels.tolist()),
        ("questions", "confidence", [0.123] * 96),
        ("questions", "confidence", np.clip(confidences + 9e-5 * (labels - 0.5), 0, 1).tolist()),
    ):
        changed = first | {"format": 3, part: first[part] | {name: forged}}  # an older format excuses nothing
        pack.write_bytes(lzma.compress(b"\n".join([json.dumps(changed).encode(), honest[1]])))
        done = cli(*check)
        assert (done.status, "1 the same, 1 different" in done.out, name in done.out) == (3, True, True), done.out
    pack.write_bytes(lzma.compress(json.dumps(first | {"format": 3, "about": {}}).encode()))
    assert cli(*check).status == 0


def test_rows_that_a_bundle_does_not_cover_fail_only_a_strict_check(clone, cli):
    check = ("verify", "results", "--methods=token_prob,question_only")
    assert [cli(*check).status, cli(*check, "--strict").status] == [0, 3]
    assert cli("verify", "results", "--methods=question_only,oracle").status == 3


@pytest.mark.parametrize(
    "flags", [{"seeds": [5]}, {"log_samples": True}, {"train_size": [9]}, {"folds": 3}, {"tasks": "sign"}]
)
def test_what_it_fixes_cannot_be_changed(clone, flags):
    with pytest.raises(HarnessError, match=f"leave out --{min(flags)}|did you mean 'signs'"):
        harness.run(bundle="bundles/main.zip", methods="token_prob", **flags)


def test_a_bundle_comes_from_a_url_or_the_hub_once(clone, hub):  # noqa: F811
    content = (clone / "small.zip").read_bytes()
    paths = ("/b.zip", "/datasets/lab/study/resolve/main/bundle.zip", "/datasets/lab/study/resolve/v2/more/b.zip")
    hub.files = dict.fromkeys(paths, content) | {"/page": b"<html>"}
    with pytest.raises(HarnessError, match=r"it is not a bundle.*--bundle"):
        harness.run(bundle=hub.url("/page"))
    for _ in range(2):
        for name in (hub.url("/b.zip"), "lab/study", "hf://datasets/lab/study@v2/more/b.zip"):
            assert len(harness.run(bundle=name, methods="always_answer").results) == 6
        hub.files = {}
    requests = hub.requests.total()
    for mistyped in ("bundles/main", "bundels/main.zip", "a/b/c"):
        with pytest.raises(HarnessError, match="cannot open the bundle"):
            harness.run(bundle=mistyped)
    assert hub.requests.total() == requests


def test_a_damaged_bundle_or_pack_is_named(clone, cli):
    for path, flags in (
        ("bundles/main.zip", ["verify", "results"]),
        ("results/study.results.xz", ["report", "results"]),
    ):
        content = bytearray((clone / path).read_bytes())
        content[200:-2000:500] = bytes(len(content[200:-2000:500]))
        (clone / path).write_bytes(content)
        done = cli(*flags)
        assert (done.status, path in done.err) == (2, True)


def test_a_pack_holds_each_row_once_from_the_newest_code(clone, cli):
    [old] = harness.load_results("results")[:1]
    old.model_copy(update={"code": Code(version=0), "created": old.created - timedelta(1)}).write(clone / "results")
    count = len(harness.load_results(pack := "results/study.results.xz"))
    old.write(clone / "results")
    assert "left out 2" in cli("pack", "results", "-o", pack).out
    assert len(harness.load_results(pack)) == count


def test_a_full_bundle_is_kept_and_checks_transfer_too(project, two_tasks, cli, monkeypatch):  # noqa: F811
    monkeypatch.chdir(project.folder)
    project.run(**two_tasks, methods="token_prob", export="full.zip")
    project.run(methods="self_consistency")
    outcomes = Counter((each.method, each.outcome) for each in harness.verify(harness.load_results("runs"), "full.zip"))
    assert (outcomes["token_prob", "same"], outcomes["self_consistency", "not covered"]) == (4, 1)
    done = cli("bundle", "full.zip", *project.flags()[1:])
    assert (done.status, "a bundle with text" in done.err) == (2, True)


def test_a_pack_is_not_replaced_by_one_that_holds_less(clone, cli):
    done = cli("pack", "results", "--methods=fused", "-o", "results/study.results.xz")
    assert (done.status, "would be lost" in done.err) == (2, True)


TEXTS = st.text("aAb é\u0301", max_size=5)
REPLIES = st.builds(Reply, TEXTS, st.lists(st.integers(0, 2), max_size=3).map(tuple), extracted=TEXTS)


@given(st.lists(st.lists(REPLIES, min_size=1, max_size=4).map(tuple), min_size=1, max_size=3))
def test_withheld_replies_relate_as_their_texts_do(samples):
    texts = TextNumbers()
    content = write_column(samples, range(len(samples)), texts)
    relations = TextRelations(texts.normalized, {(a, b): own for a, b, own in texts.similarities()})

    def relations_of(replies):
        return [
            (
                a.text == b.text,
                normalize(a.answer) == normalize(b.answer),
                similarity(a.answer, b.answer),
                a.tokens == b.tokens,
                len(a.tokens),
            )
            for a in replies
            for b in replies
        ]

    read = read_column(content, relations)
    assert [*map(relations_of, read)] == [*map(relations_of, samples)]
    for use in (
        len,
        str,
        bool,
        "{}".format,
        lambda text: text.lower(),
        lambda text: text == "a",
        list,
        {"a"}.__contains__,
    ):
        with pytest.raises(CannotFitError, match="reads text"):
            use(read[0][0].answer)
    with pytest.raises(CannotFitError, match="token ids"):
        set(read[0][0].tokens)


@pytest.mark.parametrize("dtype", [np.float32, np.int64, np.bool_])
def test_arrays_come_back_whole(dtype):
    random = np.random.default_rng(0)
    values = [(4 * random.normal(size=shape)).astype(dtype) for shape in ((2, 3), (0, 3), (5, 3))]
    values.append(np.array(1, dtype))
    for read, value in zip(read_column(write_column(values, [], TextNumbers()), None), values, strict=True):
        np.testing.assert_array_equal(read, value, strict=True)
