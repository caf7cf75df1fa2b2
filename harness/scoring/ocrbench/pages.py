"""Running text: the mean of BLEU, METEOR, the F1 of the word sets, and character similarity."""

import functools
import re
import warnings
from collections.abc import Callable
from statistics import fmean

from rapidfuzz.distance import Levenshtein

from harness.scoring.ocrbench.row import Row

MAX_UNBROKEN_CHINESE = 1_000

_CHINESE = re.compile("[\u4e00-\u9fa5]")
# jieba's time is quadratic in the length of such a run.
_UNBROKEN_RUN = re.compile(f"([\u4e00-\u9fd5]{{{MAX_UNBROKEN_CHINESE}}})")


class _NoSynonyms:
    """Takes WordNet's place, which is a download."""

    def synsets(self, _word: str) -> list[object]:
        return []


def page(prediction: str, row: Row) -> float:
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
