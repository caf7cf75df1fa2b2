"""Answers that are looked for inside the reply (words, options, counts and formulas), and running text."""

import functools
import re
import warnings
from collections.abc import Callable, Iterable
from statistics import fmean

from rapidfuzz.distance import Levenshtein

from harness.scoring.ocrbench.values import GoldRow, malformed, squeezed

FLOOR = 0.5
LONG_GOLD_WORDS = 5
LONG_GOLD_COMMAS = 3

_UNSET = (None, "None")
_ESSAY = "简答"
_OPTION_JOINERS = ("", ".", ". ", ",", ", ", "、", ";", "; ", " ", "和")
_LATEX_TEXT = re.compile(r"\\text\{([^{}]*+)\}")

MAX_UNBROKEN_CHINESE = 1_000

_CHINESE = re.compile("[\u4e00-\u9fa5]")
# jieba's time is quadratic in the length of such a run.
_UNBROKEN_RUN = re.compile(f"([\u4e00-\u9fd5]{{{MAX_UNBROKEN_CHINESE}}})")


def vqa(prediction: str, row: GoldRow) -> float:
    if row.columns.get("eval") in _UNSET:
        return caseless_match(prediction, row.golds)
    return _by_eval(prediction, row)


def chinese_vqa(prediction: str, row: GoldRow) -> float:
    if row.columns.get("eval") not in _UNSET:
        return _by_eval(prediction, row)
    reply = squeezed(prediction.lower())
    golds = (squeezed(gold.lower()) for gold in row.golds)
    return max(_match(reply, gold, long=gold.count(",") >= LONG_GOLD_COMMAS) for gold in golds)


def caseless_match(prediction: str, golds: Iterable[str]) -> float:
    return _cased_match(prediction.lower(), (gold.lower() for gold in golds))


def count(prediction: str, row: GoldRow) -> float:
    match row.column("eval"):
        case "exact match":
            return any(_one_line(gold.lower()) in prediction for gold in row.golds)
        case "regression":
            return max(_closeness(prediction, gold.strip()) for gold in row.golds)
    raise malformed("eval", "'exact match' or 'regression' for a counting question")


def formula(prediction: str, row: GoldRow) -> float:
    reply = squeezed(prediction)
    return any(squeezed(gold) in reply for gold in row.golds)


def chinese_formula(prediction: str, row: GoldRow) -> float:
    reply, *golds = (_LATEX_TEXT.sub(r"\1", text) for text in (prediction, *row.golds))
    found = formula(reply, GoldRow(golds, row.columns))
    return 0 if prediction.lower() == "nan" else found


def handwriting(prediction: str, row: GoldRow) -> float:
    """An essay is scored as a page. Anything else is the options that a pupil chose, in order."""
    if _ESSAY in row.text("question"):
        return page(prediction, row)
    return any(joiner.join(gold) in prediction for gold in row.golds for joiner in _OPTION_JOINERS)


def _by_eval(prediction: str, row: GoldRow) -> float:
    match row.column("eval"):
        case "multiple choice":
            return "".join(filter(str.isalpha, prediction)) in row.golds
        case "case sensitive":
            return _cased_match(prediction, row.golds)
    raise malformed("eval", "'multiple choice', 'case sensitive' or 'None' for this type")


def _cased_match(prediction: str, golds: Iterable[str]) -> float:
    reply = _one_line(prediction)
    return max(_match(reply, _one_line(gold), long=len(gold.split()) >= LONG_GOLD_WORDS) for gold in golds)


def _match(reply: str, gold: str, *, long: bool) -> float:
    if not long:
        return gold in reply
    similarity = Levenshtein.normalized_similarity(reply, gold)
    return similarity if similarity >= FLOOR else 0


def _closeness(prediction: str, gold: str) -> float:
    if not gold.isdecimal():
        raise malformed("answers", "a whole number when 'eval' is 'regression'")
    digits = re.search(r"\d+", prediction)
    expected = float(gold)  # unlike int, float takes any number of digits
    if not digits or not expected:
        return 0
    closeness = 1 - abs(float(digits[0]) - expected) / expected
    return closeness if closeness > FLOOR else 0


def _one_line(text: str) -> str:
    return text.strip().replace("\n", " ")


class _NoSynonyms:
    """Takes WordNet's place, which is a download."""

    def synsets(self, _word: str) -> list[object]:
        return []


def page(prediction: str, row: GoldRow) -> float:
    """The mean of BLEU, METEOR, the F1 of the word sets, and character similarity."""
    from nltk.translate.bleu_score import sentence_bleu
    from nltk.translate.meteor_score import single_meteor_score

    gold = row.gold
    split = _chinese_words if _CHINESE.search(prediction + gold) else str.split
    words, gold_words = split(prediction), split(gold)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # one for each n-gram size without a match
        bleu = sentence_bleu([gold_words], words)
    meteor = single_meteor_score(gold_words, words, wordnet=_NoSynonyms())
    return fmean((bleu, meteor, _f1(set(words), set(gold_words)), Levenshtein.normalized_similarity(prediction, gold)))


def _f1(words: set[str], gold_words: set[str]) -> float:
    return 2 * len(words & gold_words) / (len(words) + len(gold_words))


def _chinese_words(text: str) -> list[str]:
    return [word for piece in _UNBROKEN_RUN.split(text) for word in _segmenter()(piece)]


@functools.cache
def _segmenter() -> Callable[[str], list[str]]:
    """Loaded by hand: jieba's own start-up logs, and unmarshals whatever `jieba.cache` is in the temp folder."""
    with warnings.catch_warnings(action="ignore"):  # its source has invalid escapes and imports pkg_resources
        import jieba

    tokenizer = jieba.Tokenizer()
    tokenizer.FREQ, tokenizer.total = tokenizer.gen_pfdict(tokenizer.get_dict_file())
    tokenizer.initialized = True
    segment: Callable[[str], list[str]] = tokenizer.lcut
    return segment
