"""What a certificate covers, and what voids it."""

import math
import shlex
import shutil
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import harness
from harness.core.calls import Reply
from harness.core.errors import HarnessError
from harness.core.registry import FILE_MODULES
from harness.gate import NotCertifiedError
from harness.gate.answers import review_cause
from harness.gate.drift import Drift, quantiles
from harness.scoring import find_scorer
from tests.documents.conftest import checkpoint  # noqa: F401
from tests.gate.conftest import said
from tests.pictures import invoice, rescan, sign

METHOD = harness.find_methods()["token_prob"]
NUMBERS = range(100, 200)
NEVER = {
    "declined": said("There is no text in this image.", 0.99),
    "empty": said("", 0.99),
    "is empty": said(" …\u200b", 0.99),
    "cut off": said("1,24", 0.99, finish="length"),
}


def test_no_refusal_empty_or_cut_off_reply_blank_page_or_broken_file_is_accepted(desk):
    desk.fit()
    assert desk.apply(desk.scan(7))[0].accepted
    for cause, response in NEVER.items():
        desk.reply = lambda *_, response=response: response
        [decision] = desk.apply(desk.scan(7))
        assert (decision.accepted, decision.certified, cause in decision.cause) == (False, False, True)
    desk.reply = lambda *_: said("12.00", 0.99)
    Path("torn.png").write_bytes(Path(desk.scan(7)).read_bytes()[:200])
    blank, torn = desk.apply(desk.scan(8, rescan(Image.new("L", (400, 560), 240), 0)), "torn.png")
    assert (blank.answer, blank.accepted, blank.cause) == ("12.00", False, "the page is blank")
    assert (torn.answer, torn.accepted, torn.certified) == (None, False, False)


def test_a_placeholder_is_no_answer_but_a_sign_or_a_name_that_starts_like_one_is():
    def goes_to_review(text):
        return bool(review_cause(Reply(text)))

    assert all(map(goes_to_review, ("N/A", "None.", "null", "[blank]", "Not available", "``` ```", "\ufffd\ufffd")))
    assert not any(map(goes_to_review, ("0", "€", "✓", "No", "NA", "Nonesuch Ltd", "Nil 20", "N/A-17")))


def test_calibration_accepts_by_the_same_rule(desk):
    """Two thirds of the answers are sure and wrong, and none of those could be accepted."""
    never = [*NEVER.values()]
    desk.reply = lambda number, _: said(str(number)) if number % 6 < 2 or number > 300 else never[number % 6 - 2]
    rows = [(desk.scan(number), number) for number in range(100, 250)]
    rows += [(desk.scan(number, Image.new("L", (90, number), 255)), 1) for number in range(301, 341)]
    counts = desk.fit([("image", "total"), *rows]).fields["total"]
    assert counts.errors == 0 < counts.accepted < counts.answers / 2

    desk.reply = lambda number, _: said(str(number), finish="length")
    with pytest.raises(NotCertifiedError, match="can never be accepted, as the reply was cut off"):
        desk.fit(cache_dir="other")


@pytest.mark.parametrize("per_field", [False, True])
def test_a_document_whose_only_cell_is_blank_counts_and_an_invented_field_is_named(desk, per_field):
    rows = [("image", "po"), *((desk.scan(number), number if number % 2 else "") for number in NUMBERS)]
    with pytest.raises(NotCertifiedError, match="for po, the model invents an answer"):
        desk.fit(rows, per_field=per_field)
    assert desk.fit(rows, blanks="unlabelled").blanks == 0
    desk.reply = lambda number, _: said(str(number), 0.9 if number % 2 else 0.2)
    assert desk.fit(rows, cache_dir="other").blanks == 50


def test_the_blanks_of_51_fields_count_and_all_are_asked(desk):
    rows = [(desk.scan(number), "", *[number] * 50) for number in range(100, 115)]
    assert desk.fit([("image", *(f"f{each}" for each in range(51))), *rows], max_error=0.9).blanks == 15
    assert len(desk.apply(desk.scan(7))) == 51


@pytest.mark.parametrize("fields", [(), ("total",)])
def test_questions_that_are_worded_per_document_are_certified_as_a_kind_and_stay_private(desk, fields):
    header = ("image", "question", "answer", *("field" for _ in fields))
    rows = [(desk.scan(number), f"What does client {number} owe?", number, *fields) for number in range(100, 150)]
    certificate = desk.fit([header, *rows])
    assert (certificate.blanks, len(desk.server.asked())) == (0, 50)
    assert list(certificate.fields) == list(fields or ["other questions"])
    assert "client" not in Path("gate/gate.json").read_text()

    [unasked] = desk.apply(desk.scan(7))
    assert (unasked.answer, "worded per document" in unasked.cause, len(desk.server.asked())) == (None, True, 50)
    with pytest.raises(HarnessError, match="worded per document"):
        desk.apply(desk.scan(7), questions=[*certificate.fields])
    rows = [(desk.scan(7), "What does Ada owe?", field) for field in ("Total", "", "colour")]
    decisions = desk.apply(desk.table([("image", "question", "field"), *rows], "new.csv"))
    assert [each.accepted for each in decisions] == [True, True, not fields]


def test_a_missing_row_is_no_blank_and_certifies_nothing_about_such_documents(desk):
    rows = [(desk.scan(number), "Total?", number) for number in NUMBERS]
    rows += [(desk.scan(number), "Order?", number) for number in NUMBERS if number % 4]
    assert desk.fit([("image", "question", "answer"), *rows]).blanks == 0
    assert {each.field: each.accepted for each in desk.apply(desk.scan(7))} == {"Total?": True, "Order?": False}
    assert [each.accepted for each in desk.apply(desk.scan(7), questions=["Order?", "Colour?"])] == [True, False]


def test_a_wording_that_two_fields_share_needs_its_field(desk):
    rows = [(desk.scan(number), "Text?", number * (number % 2), ("hand", "print")[number % 2]) for number in NUMBERS]
    desk.fit([("image", "question", "answer", "field"), *rows], per_field=True, max_error=0.4)
    with closing(desk.load()) as gate:
        assert [gate.ask(desk.scan(7), "Text?", field).accepted for field in ("print", "hand", None)] == [
            True,
            False,
            False,
        ]


def test_the_scans_of_one_document_count_once(desk):
    rows = [
        (desk.scan(number, rescan(invoice(number), 10 * number + copy), f"scans/{number}-{copy}.png"), number)
        for number in range(12)
        for copy in range(5)
    ]
    with pytest.raises(NotCertifiedError, match="on 6 calibration documents"):
        desk.fit([("image", "total"), *rows])
    assert desk.fit([("image", "total"), *rows], max_error=0.9).copies == 48


def assert_void_until_refitted(desk, cli, cause, answer="7", **settings):
    with closing(desk.load(**settings)) as gate:
        [decision] = gate.apply(desk.scan(7))
    assert (decision.answer, decision.accepted, decision.certified) == (answer, False, False)
    assert cause in decision.cause
    assert desk.server.url not in decision.cause
    command = decision.cause.partition("refit: harness ")[2].replace("BASE_URL", desk.server.url)
    assert cli(*shlex.split(command)).status == 0
    with closing(desk.load(**settings)) as gate:
        assert gate.ask(desk.scan(7), "total").accepted
        return gate.certificate


@pytest.mark.parametrize(
    "change",
    [
        lambda record: record["certificate"]["thresholds"].update(total=0.0),
        lambda record: record["questions"][0].update(text="What is the sum?"),
        lambda record: record["model"]["flags"]["model_args"].update(pretrained="another"),
        lambda record: record.update(format=1),
        lambda record: record.pop("seal"),
    ],
)
def test_an_edit_voids_a_gate(desk, cli, change):
    own = {"max_error": {"*": 0.4, "total": 0.3}, "field_types": {"total": "identifier"}}
    first = desk.fit(**own, seed=3, per_field=True, calibration_share=0.6, gen_kwargs={"until": ["\n", "; "]})
    desk.edit(lambda _: None)
    assert desk.load().void is None
    desk.edit(change)
    assert assert_void_until_refitted(desk, cli, "gate.json was edited") == first


def test_the_date_order_decides_the_certificate_and_survives_a_refit(desk, cli):
    rows = [("image", "total"), *((desk.scan(number), "2031-02-03") for number in range(100, 160))]
    desk.reply = lambda *_: said("02/03/31")
    with pytest.raises(NotCertifiedError, match="a better model"):
        desk.fit(rows, date_order="dmy")
    first = desk.fit(rows, date_order="mdy")
    desk.edit(lambda record: record.pop("seal"))
    assert assert_void_until_refitted(desk, cli, "--date_order mdy", "02/03/31") == first
    desk.edit(lambda record: record["fit"].update(date_order="dmy"))
    assert "gate.json was edited" in desk.load().void


def test_a_setting_that_no_flag_carries_is_refitted_from_python(desk):
    first = desk.fit(gen_kwargs={"until": [",a=b"]})
    desk.edit(lambda record: record.pop("seal"))
    python, option, code = shlex.split(desk.load().void.partition("refit: ")[2])
    assert (python, option) == ("python", "-c")
    exec(code.replace("BASE_URL", desk.server.url))
    assert (desk.load().void, desk.load().certificate) == (None, first)


def test_blanks_and_answers_that_the_scorer_fails_on_count_as_wrong(desk, monkeypatch):
    """Were they left out as failures, the rest would certify a gate that accepts them."""
    scorer = type(find_scorer("field"))
    monkeypatch.setattr(scorer, "score", lambda _, said, golds, __: 1 if (said + golds[0]).isdigit() else math.nan)
    with pytest.raises(NotCertifiedError, match="for po, the model invents an answer"):
        desk.fit([("image", "po"), *((desk.scan(number), number if number % 2 else "") for number in NUMBERS)])
    desk.reply = lambda number, _: said(str(number) if number % 2 else "junk")
    texts = {"field_types": {"total": "text"}}
    with pytest.raises(NotCertifiedError):
        desk.fit(cache_dir="other", **texts)
    assert desk.fit(cache_dir="other", max_error=0.9, **texts).failures == 30


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("harness.scoring.extraction.VERSION", "extraction"),
        ("harness.gate.storage.LOADER_VERSION", "loader"),
        ("harness.gate.storage.RULE_VERSION", "rule"),
        (None, "method's code"),
        ("harness.core.evidence.TokenLogprobs.version", "token_logprobs"),
    ],
)
def test_a_new_version_voids_a_gate(desk, cli, monkeypatch, name, cause):
    desk.fit()
    monkeypatch.setattr(name or f"{METHOD.__module__}.{METHOD.__name__}.version", 99)
    assert_void_until_refitted(desk, cli, cause)


PLUGIN = """
from harness import Method

class Mine(Method):
    name = "mine"
    level: float = 0.5

    def fit(self, train, validation):
        self.learned["sure"] = 0.7

    def score(self, answers):
        return [self.learned["sure"]] * len(answers)
"""


@pytest.mark.parametrize(("old", "new"), [("0.7", "0.8"), ("sure", "certain"), ("level", "height")])
def test_an_edited_plugin_voids_a_gate_even_if_it_can_no_longer_score(desk, cli, old, new):
    Path("mine").mkdir()
    Path("mine/mine.py").write_text(PLUGIN)
    desk.fit(method="mine", include_path=["mine"])
    assert desk.load(include_path="mine").void is None
    Path("mine/mine.py").write_text(PLUGIN.replace(old, new) + "\n")
    for name in [name for name in sys.modules if name.startswith(FILE_MODULES)]:
        del sys.modules[name]
    assert_void_until_refitted(desk, cli, "method's code has changed", include_path="mine")


@pytest.mark.skipif(not shutil.which("tesseract"), reason="needs Tesseract")
def test_apply_leaves_no_ocr_text_behind(desk, checkpoint, tmp_path, monkeypatch):  # noqa: F811
    monkeypatch.setenv("OMP_THREAD_LIMIT", "1")
    rows = [(desk.scan(number, sign(str(number), (200, 80))), number) for number in range(4100, 4115)]
    model = {"model": str(checkpoint("layoutlmv3")), "device": "cpu", "cache_dir": "fitting"}
    harness.fit_gate(tasks=desk.table([("image", "total"), *rows]), **model, method="token_prob", max_error=0.9)
    with closing(harness.Gate.load("gate", device="cpu")) as gate:
        assert (gate.void, gate.ask(sign("SECRET"), "total").answer) == (None, "SECRET")
    assert not [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]


@pytest.mark.parametrize(("shift", "documents", "alarms"), [(0, 30, 0), (0, 3000, 0), (0.01, 3000, 0), (-0.4, 30, 20)])
def test_only_a_clear_drift_is_reported(shift, documents, alarms):
    random, found = np.random.default_rng(0), []
    for _ in range(20):
        drift = Drift({field: quantiles(random.beta(4, 2, 400)) for field in ("date", "total")})
        for confidence in (random.beta(4, 2, documents) + shift).tolist():
            drift.add("total", confidence)
        found.append(drift.finding())
    assert sum(map(bool, found)) == alarms
