"""A field's type, and the values that answers have under it."""

from datetime import date
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.core.errors import HarnessError
from harness.gate import NotCertifiedError
from harness.gate.values import TYPES, infer_type, parse_value, same_value
from tests.gate.conftest import said


@pytest.mark.parametrize(
    ("type", "printed", "value"),
    [
        ("date:dmy", "03/02/31", "2031-02-03"),
        ("date:mdy", "03/02/31", "2031-03-02"),
        ("date:mdy", "25-12-2030 8:13 PM", "2030-12-25"),
        ("date:mixed", "03/02/2031", None),
        ("date:mixed", "3. März 2031", "2031-03-03"),
        ("date:dmy", "March 2031", None),
        ("date:dmy", "31/02/2031", None),
        ("amount", "RM 1,234.50", "1234.50"),
        ("amount", "(12.00)", "-12.00"),
        ("amount", "¥1,200", "1200"),
        ("amount", "1.250", None),
        ("amount:comma", "1.250", "1250"),
        ("amount:comma", "10 000,50 €", "10000.50"),
        ("amount", "12 kg", None),
        ("amount", "Thank you", None),
        ("identifier", "INV-007/A", "INV-007/A"),
        ("identifier", "DE89 3704 0044", "DE8937040044"),
        ("identifier", "The number is 12", None),
        ("text", " Harbour\n Tools ", "Harbour Tools"),
    ],
)
def test_a_value_is_read_as_its_field_prints_it(type, printed, value):
    assert parse_value(printed, type) == value


@given(
    st.dates(date(1950, 1, 1), date(2049, 12, 31)), st.sampled_from(["%d/%m/%Y", "%d.%m.%y", "%d %b %Y", "%Y-%m-%d"])
)
def test_every_shape_of_a_date_gives_one_value(day, shape):
    assert parse_value(day.strftime(shape), "date:dmy") == day.isoformat()


@given(st.decimals(-(10**9), 10**9, places=2), st.sampled_from(["{:.2f}", "{:,.2f}", "{:,.2f} USD"]))
def test_every_shape_of_an_amount_gives_its_number(number, shape):
    assert Decimal(parse_value(shape.format(number), "amount")) == number


@given(st.text(max_size=30), st.sampled_from(sorted(TYPES)))
def test_any_text_has_a_value_or_none(text, type):
    assert parse_value(text, type) != ""


@pytest.mark.parametrize(
    ("labels", "declared", "type"),
    [
        (["25/12/2030", "3 Jan 31"], {}, "date:dmy"),
        (["25/12/2030"] * 9 + ["12/25/2030"], {}, "date:mixed"),
        (["03/01/2031", "04/01/2031"], {}, "date:mixed"),
        (["2031-01-03", "Feb 3, 2031"], {}, "date:mixed"),
        (["03/01/2031", "04/01/2031"], {"date_order": "mdy"}, "date:mdy"),
        (["9.00", "$118.40", "7"], {}, "amount"),
        (["9,00", "118,40"], {}, "amount:comma"),
        (["980", "12000", "1500"], {}, "amount"),
        (["20310203", "48810027"], {}, "identifier"),
        (["007", "INV-12"], {}, "identifier"),
        (["12 Harbour Road", "Lot 4, Mill Lane"], {}, "text"),
        ([], {}, "text"),
    ],
)
def test_a_type_is_inferred_from_the_labels(labels, declared, type):
    assert infer_type(labels, **declared) == type


def test_values_are_compared_only_where_they_can_tell():
    assert [same_value("9.0", [gold], "amount") for gold in ("RM9.00", "9.10", "nine")] == [True, False, None]
    assert same_value("a", ["b"], "text") is None


def test_what_does_not_parse_goes_to_review_and_the_value_stands_beside_the_print(desk):
    desk.fit()
    desk.reply = lambda number, _: said({7: "RM 1,207.50", 8: "seven"}[number], 0.99)
    good, bad = desk.apply(desk.scan(7), desk.scan(8))
    assert (good.answer, good.value, good.type, good.accepted) == ("RM 1,207.50", "1207.50", "amount", True)
    assert (bad.answer, bad.value, bad.accepted, bad.cause) == (
        "seven",
        None,
        False,
        "the answer is not a clear amount",
    )
    with pytest.raises(HarnessError, match="unknown field 'totl'; did you mean 'total'"):
        desk.fit(field_types={"totl": "text"})


def test_an_answer_that_the_scorer_passes_is_wrong_if_its_value_is_another(desk):
    """The scorer lets 31-02-03 stand for 2031-02-03, but read with the day first it is no such date."""
    desk.reply = lambda *_: said("13-02-03")
    with pytest.raises(NotCertifiedError):
        desk.fit(
            [("image", "due"), *((desk.scan(number), "2013-02-03") for number in range(100, 160))], date_order="dmy"
        )


def test_no_answer_where_there_is_no_field_is_right_in_the_forecast(desk):
    desk.reply = lambda number, _: said("N/A" if number % 3 else str(number))
    rows = [("image", "total"), *((desk.scan(number), "" if number % 3 else number) for number in range(100, 190))]
    outlook = desk.fit(rows).forecast.fields["total"]
    assert (outlook.right, outlook.expected < 0.5, "a person has to confirm" in outlook.advice) == (1, True, True)
