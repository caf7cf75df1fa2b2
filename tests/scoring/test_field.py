"""The `field` scorer."""

import csv
import json
import random
import re
from datetime import date
from decimal import Decimal

import pytest
from babel import Locale
from babel.dates import format_date
from babel.numbers import format_currency, get_currency_precision, get_territory_currencies
from hypothesis import given
from hypothesis import strategies as st

from harness.core.dates import read_dates
from harness.scoring import find_scorer, grade
from harness.scoring.fields import parse_amount

field = find_scorer("field").score


def pairs(table):
    """Each line is a text, then those that it is compared with."""
    rows = [line.split("|") for line in table.strip().splitlines()]
    return [(first, other) for first, *others in rows for other in others]


SAME = """
7.00|RM 7.00|rm7|$7.00|7.0|7|7,00|7.00 EUR|7.|+7|7. 00|Rs. 7|7.-|07.00
1234.5|1.2345E+03|1,234.50|1.234,50|1 234,50|1'234.50|1234,5
123456|1,23,456|123,456
-7.25|−7.25|7.25-|(7.25)|-$7.25|$-7.25|RM -7.25
0.5|.50|$.50
$7|USD 7|7 dollars
RM 7|MYR 7.00|7 ringgit
50 km/h|50KM/H|50.0 km/h
23/11/2021|2021-11-23|23 Nov 21|November 23rd, 2021|23.11.21|11/23/2021|20211123|23112021|23NOV2021
23/11/2021|2021年11月23日|Tuesday, 23 November 2021|(23/11/2021)
01/02/2021|1/2/21|1 Feb 2021|2021-02-01
Nov 2021|November, 2021
Acme (M) Sdn. Bhd.|ACME M SDN BHD|acme(m)sdnbhd
No.8 10,12 Elm Rd 3/4,50100|NO. 8, 10, 12, ELM RD 3/4, 50100.
030-555 0142|0305550142|(030) 5550142
INV-2021-004|inv2021004
9.30 pm|9:30 PM
東京 タワー|東京タワー。
МОСКВА|москва
٤٢|42|४२|４２
-1240|$(1,240.00)|(1,240)|$ (1,240)|1.240,00- €|1 240 €-|-US $1,240|▲1,240|CHF-1’240.00
-4.2%|(4.2)%|(4.2%)|-%4,2
48500|Rp 48.500|48.500 ₫|Rp48,500|$48.500|48.500,-|Rs. 48,500/-|¥48,500-|48500:- kr|48 500 Ft
Rp 120.000|Rp 120,000|120.000
64.90|64,90 TL|64,90 lei|R 64.90|SAR 64.90|MX$64.90|$64.90 USD|€ 64,90 EUR|USD $64.90|64€90|64,90 грн.|\u202b64,90\u202c
1.25|KWD 1.250|£1.250
1.255|1,255 TND|KD 1.255
1.25 kg|1.250 kg
2024-03-15|24年3月15日|24년 3월 15일|15. März 2024|15 de marzo de 2024|15 мар. 2024 г.|15 มีนาคม 2567|15.03.2024 r.
2031-02-03 00:00:00|03/02/2031|3 February 2031|2031-02-03T00:00:00.000Z
2031-02-03 16:05|3 Feb 2031, 4:05 PM|2031-02-03T16:05:00
2031-10-05|5. listopada 2031.
2031-11-05|5 listopada 2031
j.doe@example.com|<J.Doe@example.com>|j.doe @ example.com.
5"|5″|5''
Slim 100's Box|SLIM100'SBOX
Quay.com Ltd.|QUAY COM LTD
Room "12"|Room 12
İzmir|İZMİR|izmir
Diyarbakır|DİYARBAKIR
Αθήνα|ΑΘΗΝΑ
75000|75.000 Euro|75.000 đồng|75.000 dinara|75,000 so'm|75 000 тг|N75,000|Rs 75,000/- only
37.40|Dhs 37.40|E£37.40|37.40 ש"ח|人民币37.40元|U$S 37,40|Birr 37.40|£37·40|$37.40 US|37,40 zł PLN|INR Rs. 37.40|37€ 40
560|¥560ー|金560円也|560元整
-45 million|(45) million
2026-07-04|令和8年7月4日|R8.7.4|民國115年7月4日|115年7月4日|04/07/2569
2026-07-04|4 ก.ค. 69|4. srp 2026.|4. srp 2026|4. srpnja 2026.
2026-07-04|«4» июля 2026 г.|ngày 4 tháng 7 năm 2026|Samstag, den 4. Juli 2026|4th day of July, 2026
2026-08-01|1 aout 2026|1° agosto 2026|1 AGUSTOS 2026|1 ΑΥΓΟΥΣΤΟΥ 2026|1. srpna 2026|2026-08-01 00:00:00+00
2026-06-17|17 Ġun 2026
2026-11-09|9 KASIM 2026|Mon, 09 Nov 2026 00:00:00 GMT
2026-07-04 14:30|4 juillet 2026 à 14h30|4. Juli 2026, 14:30 Uhr|14:30 04/07/2026|2026年7月4日14時30分
"""
DIFFERENT = """
7.00|700|70.0|-7.00|7.01|7:00|7 00|7%|.7|7 kg|7.00 8.00|(7.00)|
1,234|1.234|1,235
$7|€7|RM 7|$7 million
US$7|S$7
007|7|07|7.00
50 mph|50 km/h|50|5.0 mph
01/02/2021|02/01/2021|01/02/2022|01/02/1921|01/02
23/11/2021|Monday, 23 November 2021|Nov 2021
1/11/2021|11/1/2021|1112021
20211123|23112021
1/2|12|1:2|1-2|1.2
Elm Rd 3/4|Elm Rd 34
Gate 1-23|Gate 12-3
Low -5 C|Low 5 C
Pack of 1.5 kg|Pack of 15 kg|Pack of 1-5 kg
v1.10|v1.1
A+|A|A-
C#|C
Exit →|Exit ←
123456789012345678901234567890123|123456789012345678901234567890124
-123456789012345678901234567890123|-123456789012345678901234567890124
...||?|-
कल|काल
東京|京都
1240|$(1,240.00)|(1,240)|(1240)|1.240|-US $1,240|1,240-|¥-1,240
4.2%|(4.2)%|4.2
1,25|1.250|1.250 €|1,250|1-25|1 25
320|320.000|Rp 320.000
1459|£1.459|KWD 1.459
1.234|$1,234|¥1,234|1.234,00
12|B12|R 12|12 K|12 ft|12 km|12 pounds|TOP 12|INV-12|12 gold|Mark 12|CF12
2.50|2.50 m|2.50 L
$42.10|$42.10 EUR|42,10 грн
Loss 1,240|Loss (1,240)
XY 12.50|-XY 12.50|XY 12.50-
R&D|RD
1/2 cup|1-2 cup
M-12-10-2015|D-12-10-2015
2031-03-09|9. Mai 2031|3. September 2031|09/03/2031 x
j.doe@example.com|jdoe@example.com|j_doe@example.com|j.doe@examplecom
www.my-shop.de|www.myshop.de
5"|5'|5
kır|kir|KİR
75|75.000 Euro|75.000 đồng|75°
75 Stk|75.000 Stk
45 million|(45) million
Saldo 1.245,00 €|Saldo (1.245,00 €)|Saldo 1.245,00- €|Saldo 1.245,00 €-
Loss $45|Loss ($45)|Loss $(45)
Change 4.2%|Change (4.2%)
2026-08-04|4. srp 2026.
2026-05-07|tháng 7 năm 2026
my-shop.co.uk|myshop.co.uk
example.de/a-b|example.de/ab
@jane_doe|@janedoe|@jane.doe
report_v2.pdf|report-v2.pdf
192.168.1.10|192168110
1/2"|1-2"
AB-|AB
5*3|5-3
"""


@pytest.mark.parametrize(("one", "other"), pairs(SAME))
def test_field_accepts_other_spellings(one, other):
    assert field(one, [other]) == field(other, [one]) == 1


@pytest.mark.parametrize(("one", "other"), pairs(DIFFERENT))
def test_field_keeps_different_values_apart(one, other):
    assert field(one, [other]) == field(other, [one]) == 0


@given(st.integers(-(10**9), 10**9), st.integers(-(10**4), 10**4))
def test_amounts_agree_only_in_value(cents, gap):
    assert field(f"${cents / 100:,.2f}", [f"{(cents + gap) / 100:.2f}"]) == (gap == 0)


@given(st.dates().filter(lambda day: day.year >= 1000 and day.year // 100 != 25))  # those are Buddhist years
def test_a_date_agrees_with_itself_in_any_layout(day):
    assert field(day.strftime("%m-%d-%Y"), [day.isoformat()], {"date_order": "mdy"}) == 1
    for layout in ("%d/%m/%Y", "%d %b %Y", "%A, %B %d, %Y"):
        assert field(day.strftime(layout), [day.isoformat()]) == 1


def test_real_receipts_parse_and_any_wrong_digit_is_wrong(shared_data):
    with (shared_data / "sroie" / "receipts.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert all(read_dates(row["date"].lower()) for row in rows)
    assert all(parse_amount(row["total"].lower()).unit == "" for row in rows if row["total"])
    for gold in {row[key] for row in rows for key in ("company", "date", "address", "total")} - {""}:
        assert field(gold, [gold]) == field(f"{gold.title()}.", [gold]) == 1
        for digit in re.finditer(r"\d", gold):
            for step in (1, 9):
                wrong = f"{gold[: digit.start()]}{(int(digit[0]) + step) % 10}{gold[digit.end() :]}"
                assert field(wrong, [gold]) == 0, (wrong, gold)


@pytest.mark.parametrize(
    ("prediction", "gold", "score"),
    [
        ("14/03/2021 8:05:41 PM", "14/03/2021", 1),
        ("14 Mar 2021, 20:05", "2021-03-14", 1),
        ("15/03/2021 20:05", "14/03/2021", 0),
        ("14/03/2021 20:05", "14/03/2021 20:06", 0),
        ("14/03/2021", "14/03/2021 20:05", 0),
    ],
)
def test_a_time_after_the_date_counts_only_if_the_gold_has_one(prediction, gold, score):
    assert field(prediction, [gold]) == score


LOCALES = """
en_US en_GB en_IN en_ZA de_DE de_CH fr_FR fr_CA es_ES es_MX es_CL pt_BR it_IT nl_NL pl_PL cs_CZ hu_HU ro_RO bg_BG
ru_RU uk_UA lt_LT lv_LV fi_FI sv_SE da_DK is_IS el_GR tr_TR he_IL ar_EG ar_KW ar_TN fa_IR hi_IN bn_BD th_TH vi_VN
id_ID ms_MY ja_JP ko_KR zh_CN zh_TW
"""


@pytest.mark.parametrize("locale", LOCALES.split())
def test_a_local_amount_equals_its_value_and_no_other(locale):
    chance, own = random.Random(locale), get_territory_currencies(locale[-2:], date(2024, 1, 1))[0]
    for _ in range(40):
        currency = chance.choice([own, own, "USD", "EUR"])
        units = chance.randrange(1, 10 ** chance.randint(2, 9)) * chance.choice([1, -1])
        value = Decimal(units).scaleb(-get_currency_precision(currency))
        style, digits = chance.choice(["standard", "accounting"]), chance.choice(["latn", "default"])
        text = format_currency(value, currency, locale=locale, format_type=style, numbering_system=digits)
        assert field(text, [f"{value:.4f}"]) == field(f"{value:.4f}", [text]) == 1, text
        assert field(text, [f"{-value}", f"{value / 1000:.7f}", f"{value * 1000:.4f}"]) == 0, text


@pytest.mark.parametrize("locale", LOCALES.split())
def test_a_local_date_equals_its_day_and_not_the_swapped_one(locale):
    chance = random.Random(locale)
    for width in ("short", "medium", "long", "full") * 12:
        day = date(chance.randint(1990, 2040), *chance.sample(range(1, 13), 2))
        pattern = re.sub(
            "'.*?'", "", Locale.parse(locale).date_formats["medium" if width == "medium" else "short"].pattern
        )
        columns = {"date_order": "".join(sorted("dmy", key=pattern.lower().index))}
        text, swapped = format_date(day, width, locale), date(day.year, day.day, day.month)
        assert field(text, [str(day)], columns) == field(str(day), [text], columns) == 1, text
        assert field(text, [str(swapped)], columns) == field(str(swapped), [text], columns) == 0, text


def test_reported_faults(shared_data):
    rows = map(json.loads, (shared_data.parent / "faults" / "field.jsonl").read_text(encoding="utf-8").splitlines())
    assert [row for row in grade(rows, "field") if row["correct"] != row["want"]] == []


def graded(golds, predictions, **options):
    """The scores of some predictions for the first gold."""
    rows = [{"prediction": text, "answers": golds[:1]} for text in predictions]
    rows += [{"prediction": "", "answers": [gold]} for gold in golds[1:]]
    return [row["correct"] for row in grade(rows, "field", **options)[: len(predictions)]]


SPELLINGS = ["3 Feb 2031", "2 Mar 2031", "3/2/31", "2/3/31"]


@pytest.mark.parametrize(
    ("others", "options", "scores", "warning"),
    [
        (["23/11/2031"], {}, [1, 0, 1, 0], None),
        (["11/23/2031"], {}, [0, 1, 1, 0], None),
        ([], {"date_order": "MDY"}, [0, 1, 1, 0], None),
        (["23/11/2031"], {"date_order": "mdy"}, [0, 1, 1, 0], None),
        ([], {}, [1, 0, 1, 0], "no row shows the order"),
        (["11/23/2031"] * 8 + ["23/11/2031"], {}, [0, 1, 1, 0], "8 can only be mdy and 1 cannot (the first is row 13)"),
        (["11/23/2031", "23/11/2031"], {}, [0, 0, 1, 0], "equals only the same numbers"),
    ],
)
def test_a_field_has_one_date_order(caplog, others, options, scores, warning):
    assert graded(["03/02/2031", *others], SPELLINGS, **options) == scores
    assert warning in caplog.text if warning else not caplog.text


def test_each_field_has_its_own_order():
    golds = [("due", "11/23/31"), ("paid", "23/11/31"), ("due", "2031-02-03"), ("paid", "2031-02-03")]
    rows = [{"field": name, "prediction": "02/03/31", "answers": gold} for name, gold in golds]
    assert [row["correct"] for row in grade(rows, "field")] == [0, 0, 1, 0]


def test_the_command_takes_a_date_order(cli, tmp_path):
    (path := tmp_path / "rows.jsonl").write_text('{"prediction": "02/03/31", "answers": "2031-02-03"}')
    assert json.loads(cli("grade", path, "--scorer", "field", "--date_order", "mdy").out)["correct"] == 1


def test_a_field_with_decimal_commas_has_dots_for_thousands():
    assert graded(["1.250", "12,50"], ["1250", "1.250,00", "1,25"]) == [1, 1, 0]
