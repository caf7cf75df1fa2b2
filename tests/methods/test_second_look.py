"""OCR as evidence, the spans of a page, and the training-free methods that look again."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw, ImageFont

import harness
from harness.core.evidence import AttentionMap
from harness.core.example import Box, Prompt, Word
from harness.core.method import Answers
from harness.core.needs import GREEDY
from harness.core.ocr import Ocr
from harness.methods._spans import PageLayout, likeness, match_key
from harness.methods.second_look import Closer, OcrAgreement, View, ViewConsistency
from tests.clips import numbered, write_clip
from tests.methods.pages import asked, line, page
from tests.methods.synthetic import reply
from tests.pictures import as_media, invoice, sign
from tests.projects import by_method


def read(image, **prompt):
    ocr = Ocr()
    return ocr.decode(ocr.encode(ocr.compute(Prompt(as_media(image), "", **prompt), {})))


@pytest.mark.parametrize("size", [(420, 594), (2520, 3564)])
def test_a_page_is_read_with_its_words_boxes_and_scores_at_any_size(size):
    [total] = (each for each in read(invoice(3, size)) if each.text.startswith("Total"))
    assert [word.text for word in total.words] == ["Total", "757.03"]
    assert total.score > 0.9
    assert total.words[1].box.iou(Box(78 / 420, 438 / 594, 124 / 420, 458 / 594)) > 0.5


@pytest.mark.parametrize("size", [(1, 1), (32, 32), (3000, 4), (4, 3000)])
def test_an_image_with_no_text_has_no_lines(size):
    assert read(Image.new("RGB", size, "white")) == ()


def test_a_datasets_words_are_never_read():
    assert [each.text for each in read(sign("EXIT"), words=(Word("entry", Box(0, 0, 1, 1)),))] == ["EXIT"]


def test_a_script_that_the_engine_cannot_read_supports_no_answer():
    try:
        font = ImageFont.truetype("DejaVuSans.ttf", 48)
    except OSError:
        pytest.skip("needs the DejaVu fonts")
    ImageDraw.Draw(image := Image.new("RGB", (400, 120), "white")).text((40, 30), "المجموع", "black", font)
    assert OcrAgreement().score(asked([read(image)], ["المجموع"])) == [0]


@pytest.mark.parametrize(
    ("printed", "answer", "agreement"),
    [
        ("Total:RM12.50", "12.50", 1),
        ("Total 12,50", "12.50", 1),
        ("Total 1250", "12.50", 0.8),
        ("Change -5.00", "5.00", 0.8),
        ("Date:25/12/2018 10:30", "25-12-2018", 1),
        ("Time 10:30", "10:30", 1),
        ("Müller & Söhne (HRB 12)", "MÜLLER&SÖHNE", 1),
        ("发票金额：人民币壹佰元整", "壹佰元", 1),
        ("发票金额：人民币壹佰元整", "贰佰元", 2 / 3),
        ("المجموع: ١٢٫٥٠ درهم", "12.50", 1),
        ("شركة النور للتجارة", "شركة النور", 1),
        ("कुल राशि", "कल", 2 / 3),
        ("Total 12.50", "xyz", 0),
        ("Total 12.50", "", 0),
        ("***", "***", 0),
    ],
)
def test_agreement_is_the_likeness_of_the_nearest_span(printed, answer, agreement):
    assert OcrAgreement().score(asked([page(printed)], [answer])) == [pytest.approx(0.99 * agreement)]


def test_of_two_printings_the_surer_counts_and_a_page_with_no_text_gives_0():
    twice = (line("12.50", 0, score=0.6), line("12.50", 1, score=0.9))
    assert OcrAgreement().score(asked([twice, ()], ["12.50"] * 2)) == [0.9, 0]


@pytest.mark.parametrize(
    ("left", "right", "text"), [("12 Mill", "Lane", "12 Mill Lane Leeds"), ("النيل", "شارع", "شارع النيل Leeds")]
)
def test_a_span_runs_over_lines_in_the_direction_of_the_script(left, right, text):
    layout = PageLayout((line("Leeds", 2), line(right, 1.1, left=0.5), line(left, 1)))
    span, alike = layout.nearest(text)
    assert (layout.spans[span].text, alike) == (text, 1)
    assert layout.box(span) == pytest.approx((0.1, 0.05, 0.54, 0.14))


@given(st.lists(st.text("aB1٢.:,(- 合計ع\u0301", min_size=1, max_size=14), max_size=5), st.text(max_size=8))
def test_every_line_is_found_whole_and_likeness_is_symmetric(texts, answer):
    layout = PageLayout(page(*texts))
    assert all(0 <= alike <= 1 for alike in layout.likeness(answer))
    for own in layout.of_line:
        assert (own[0], own[-1]) in {span[1:] for span in layout.spans}
    assert len(layout.of_line) == len(layout.lines) <= sum(bool(match_key(text)) for text in texts)
    assert all(likeness(text, answer) == likeness(answer, text) for text in texts)


@pytest.mark.parametrize(
    ("said", "attention", "corner"),
    [("12.50", True, (0, 500)), ("elsewhere", True, (500, 0)), ("elsewhere", False, (250, 250))],
)
def test_zoom_crops_where_the_answer_is_printed_or_else_where_the_model_looked(said, attention, corner):
    pixels = np.random.default_rng(0).integers(0, 255, (1000, 1000, 3), np.uint8)
    looked = np.zeros((64, 64), np.float32)
    looked[4:12, 52:60], looked[40, 30] = 1, 3
    earlier = {GREEDY: reply(said), Ocr(): (line("Due 12.50", 18),), AttentionMap(): looked}
    crop = Closer(share=0.5, attention=attention).image(Image.fromarray(pixels), earlier)
    np.testing.assert_array_equal(crop, pixels[corner[1] :, corner[0] :][:500, :500])


def test_every_view_differs_and_still_shows_the_text_at_the_edge():
    image = Image.new("RGB", (300, 100), "white")
    ImageDraw.Draw(image).text((2, 50), "WEST TO EAST", "black", anchor="lm", font_size=43)
    views = [view.image(image, {}) for view in ViewConsistency(views=7).needs()]
    assert len({view.tobytes() for view in (image, *views)}) == 7
    assert {match_key("".join(each.text for each in read(view))) for view in views} == {"westtoeast"}
    assert View(0.7, 1, 1).image(Image.new("RGB", (1, 1)), {}).size == (1, 1)


def test_view_consistency_is_the_mean_likeness():
    method = ViewConsistency(views=3)
    again = dict(zip(method.needs(), ([reply("exit")], [reply("EDIT")]), strict=True))
    assert method.score(Answers(["?"], {GREEDY: [reply("Exit")], **again})) == [0.875]


def test_each_image_is_read_once_and_its_cost_is_counted(project, costs, monkeypatch, tmp_path):
    images, compute = [], Ocr.compute
    monkeypatch.setattr(Ocr, "compute", lambda *given: images.append(given[1].media) or compute(*given))
    settings = {"methods": "token_prob,ocr_agreement,ocr_only,grounded", "folds": 2}
    results = by_method(project.run(**settings, export=tmp_path / "bundle.zip"))
    assert len(images) == len(set(images)) == 40
    assert results["ocr_agreement"].cost.timed == 6
    assert results["ocr_agreement"].cost.seconds > 0
    quality = harness.render([*results.values()]).partition("Answer quality")[2].partition("Cost")[0]
    assert all(name in quality for name in ("grounded", "ocr_only", "Cov@10%"))
    assert "coverage_at_10" in results["grounded"].quality["calibrated"]

    again = by_method(harness.run(bundle=tmp_path / "bundle.zip", methods="grounded", output_path=tmp_path / "again"))
    assert again["grounded"].questions == results["grounded"].questions
    assert len(images) == 40


def test_on_a_video_the_methods_that_read_stills_are_skipped_and_no_question_fails(project):
    rows = project.rows()[:12]
    write_clip(project.folder / "clip.mp4", numbered(4))
    project.write_rows([*rows, {"id": "clip", "image": "clip.mp4", "question": "What?", "answer": "never"}])
    run = project.run(methods="token_prob,ocr_agreement,zoom,view_consistency")
    assert {each.method for each in run.skipped if "still images" in each.reason} == {"ocr_agreement", "zoom"}
    assert not any(run.failures.values())
    assert {"token_prob", "view_consistency"} <= by_method(run).keys()
