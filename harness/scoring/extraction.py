"""Takes the answer out of a reply by rules. It sees the question, and never a gold answer."""

import re
from itertools import pairwise

from harness.core.dates import read_dates
from harness.core.text import answer_start, find_hedge, is_refusal, normalize
from harness.scoring.fields import parse_amount

VERSION = 2
"""Raise it when the same reply would now give another answer."""

_LEAD_IN_CHARACTERS = 300
_MAX_LAYERS = 4
"""Of wrapping marks, of reasoning, and of words before an answer."""

# Markup.
_FULL_STOPS = ".。"
_WRAPPERS = (
    *((mark, mark) for mark in ("***", "**", "__", "*", "_", "```", "`", '"', "'")),
    *(("“", "”"), ("‘", "’"), ("«", "»"), ("「", "」"), ("<b>", "</b>"), ("<strong>", "</strong>"), ("<p>", "</p>")),
)
_ANSWER_TAG = re.compile(r"<(?:(?:final_)?answer|conclusion|\|begin_of_box\|)>", re.IGNORECASE)
_CLOSING_TAG = re.compile(r"<(?:/(?:final_)?answer|/conclusion|\|end_of_box\|)>", re.IGNORECASE)
_BOXED = re.compile(r"\\(?:boxed|fbox) ?\{((?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\})*)\}")
_LATEX_TEXT = re.compile(r"\\(?:text|math)(?:bf|rm|it|tt)? ?\{([^{}]*)\}")
_PLAIN_MATH = re.compile(r"\$\$?([^$\\^_{}]+)\$\$?|\\[(\[]([^$\\^_{}]+)\\[)\]]|\$([A-Z])")
_FENCE_LANGUAGE = re.compile(r"(?<=```)(?:json|text|txt|plaintext|markdown)(?=\n)")
_JSON_ANSWER = re.compile(r'(?:```\s*)?\{\s*"(?P<key>[\w ]+)"\s*:\s*(?P<value>"[^"\\]+"|-?[\d.]+)\s*\}(?:\s*```)?')

# What any question may be answered about, and what the text is printed on.
_TEXT_NOUN = r"answer|words?|text|phrase|line|paragraph|transcription"
_FIELD_NOUN = r"total|amount|date|address|name|number|title|value"
_MEDIUM = r"(?:image|picture|photo|receipt|invoice|document|page|sign|label|ticket|form|chart|scan)"
_LABEL_WORD = re.compile(rf"{_FIELD_NOUN}|{_MEDIUM}|grand|final|due|paid|payable|no|of|company")

# The question.
_QUOTED = re.compile(r"\"[^\"]*\"|“[^“”]*”|(?<!\w)'[^']*'(?!\w)")
_ASKS_FOR_WORDING = re.compile(r"\b(?:says?|reads?|written|text|line|paragraph|transcribe|slogan|title)\b")
_ASKS_FOR_LINES = re.compile(r"\b(?:address|paragraph|lines|transcribe)\b", re.IGNORECASE)
_SMALL_WORD = re.compile(rf"what|which|who|the|this|an?|is|are|was|in|on|of|for|to|{_MEDIUM}")

# What comes before an answer.
_COLON = r"[*_]{0,2} ?:(?:[*_]{1,2}(?=\s))?\s*"
_PREAMBLE = re.compile(
    r"(?:(?:based on|according to|in|on|from|looking at|(?:after |upon )?(?:examin|review|read|check|analy[sz])ing"
    rf"|as (?:shown|printed|seen) [io]n) (?:the|this|your) (?:\w+ ){{0,4}}{_MEDIUM}"
    r"(?:(?: (?:you|you've|have|provided|shown|given|shared|above|closely|carefully))*,|(?: provided)?(?= the ))"
    r"|i(?:['’]?m| am) (?:not (?:\w+ )?(?:sure|certain)|unsure),? but(?: i think)?(?: it(?: is|['’]s| might be))?"
    rf"|(?:#+ )?[*_]{{0,2}}(?:final |short |correct )?answer(?:{_COLON}|[*_]{{0,2}}\n))\s*",
    re.IGNORECASE,
)
_PREFACE = re.compile(
    r"(?:[Hh]ere(?:['’]s| is| are)|Below is|I (?:can see|see|found|read|have \w+ed)|The following is)"
    r"(?P<about>[^:\n]*):[*_]{0,2}\s+"
)
_FILLER = re.compile(
    r"(?:(?:Sure|Certainly|Of course|Okay|Yes)[,.!]|(?:So|Thus|Therefore|Hence),?"
    r"|(?:I|[Ww]e) (?:can see|see|think|believe)(?: that)?|[Ii]t (?:appears|seems|looks)(?: that| like))\s+"
)
# The verb must be in lower case: "THE WORD IS OUT" and "The Name Is Bond" are print.
_SENTENCE = re.compile(
    r"[Tt]h(?:e|is) (?P<subject>[^\n]+?)(?<! that)(?<! which)(?<! it) "
    r"(?:(?P<reports>says|reads|(?:is|was) (?:issued (?:by|on)|located at|dated|titled|called|named|from)"
    rf"|(?:shows|lists|gives)(?: an? {_MEDIUM} with)? (?:an?|the) (?:\w+ )?(?:{_FIELD_NOUN}) (?:of|as))"
    r"|(?:is|are|was)(?: (?:shown|listed|printed|given|written) as| probably| likely)?"
    r"|(?:comes|amounts) to|(?:appears|seems) to be|looks like|would be)(?: as follows)?(?: ?:\s*|,?\s+)"
)
_PREPOSITION = re.compile(
    r" (?:of|on|in|at|to|for|from|that|which|with|after|before|above|below|under|next|just|directly"
    r"|immediately|following|shown|printed|written|displayed|listed|mentioned|visible|paid|due)\b"
)
_PRONOUN = re.compile(
    r"[Ii]t (?:says|reads)(?::\s*|,?\s+)"
    r"|[Ii]t(?: is|['’]s| looks like| (?:appears|seems) to be) (?=[\"“$€£]|(?:RM ?)?\d)"
)
_LABEL = re.compile(rf"(?:[-•] )?[*_]{{0,2}}(?P<label>[A-Za-z][A-Za-z .#()/]*?){_COLON}")
_VERDICT = re.compile(
    r"(?:^|(?<=[.!] )|(?<=, ))(?:#+ )?[*_]{0,2}(?:(?:[Ss]o|Thus|Therefore|Hence|but) )?(?:[Tt]he |[Mm]y )?"
    r"(?i:(?P<final>final )?(?:(?:correct |right |best )?answer|(?:correct|right|best) (?:option|choice)))"
    rf"(?:{_COLON}|[*_]{{0,2}}\n\s*| is(?:{_COLON}| (?!(?:[a-z]+ed|found|shown|written|in|on|at|not) )))(?=\S)",
    re.MULTILINE,
)
_NEXT_QUESTION = re.compile(r"\n(?:Question|Q|User):")
_WORDS = re.compile(r"\b[a-z]+ [a-z]+\b")
_PROSE = re.compile(rf"{_WORDS.pattern}[^\n]{{0,300}}?[.:!](?:\s|$)")
_BREAK = re.compile(r"\s*\n\s*|(?<=[.!]) (?=[A-Z])")

# What comes after one.
_COMMENTARY = re.compile(
    r"(?:Question|Answer|Explanation|Note|User|Assistant):|(?:This|It|There|I) (?:is|are|appears|hope)\b"
    r"|Th(?:e|is) (?:image|picture|photo|receipt|document|sign|text|answer|address)\b|Let me know\b"
)
_NEXT_SENTENCE = re.compile(r"(?<=[.\"”*]) (?=(?:The|This|It|There|Let) [a-z])")
_QUOTE_THEN_REMARK = re.compile(r"(?:(?:the|an?) )?(\"[^\"]+\"|“[^“”]+”|\*\*[^*]+\*\*)(?:,? [a-z][^\"“*]*|\.)?")
_REMARK = re.compile(
    r"(?P<mark>, | \(| [-–—] |; | )(?:(?P<where>as (?:shown|printed|stated|listed|seen|written|indicated)"
    r"|according to|based on|(?:printed|shown|located|listed|written|found) (?:at|in|on|near|next))"
    r"|which|but (?:it|I|the)\b|and (?:it )?was paid|(?:in|ex)(?:cl\b|cluding|clusive)"
    r"|(?:with|before|after) (?:tax|VAT|GST|rounding|discount)"
    r"|(?:tax|VAT|GST) included|paid (?:by|in|with)|(?:at|on|in) the (?:top|bottom|receipt|invoice|image))"
)
_ALTERNATIVE = re.compile(r"\b(?:or|maybe|perhaps|possibly)\b")
_ABBREVIATION = re.compile(
    r"(?<![\w.])(?:[A-Z][A-Za-z]{0,2}|(?:[A-Za-z]{1,2}\.)+[A-Za-z]{1,2}"
    r"|(?i:[b-df-hj-np-tv-xz]{2,5}|co|inc|corp|bros|dept|assoc|assn|univ|inst|prof|intl|gmbh|govt|messrs))\.$"
)
_COMPANY_FORM = re.compile(r"\b(?:co|corp|inc|ltd|llc|plc|bhd|gmbh)\.$", re.IGNORECASE)


def extract_answer(reply: str, question: str = "") -> str:
    """The answer on one line, without reasoning, markup, a lead-in, a closing full stop or later remarks."""
    text = _after_reasoning(reply)
    if text is None:
        return " ".join(reply.split())
    asked = normalize(_QUOTED.sub(" ", question))
    whole = _unwrapped(_inside_markup(text, asked).strip(), stops="")
    body = _from_the_answer_on(whole, asked)
    answer = " ".join(_answer_lines(body, spans_lines=bool(_ASKS_FOR_LINES.search(question))))
    answer = _unwrapped(_without_remarks(answer, asked, introduced=body != whole), stops=_FULL_STOPS)
    math = _PLAIN_MATH.fullmatch(answer)
    return (math and math[math.lastindex or 0].strip()) or answer


def _after_reasoning(reply: str) -> str | None:
    """`None` if the reply never leaves it, as nothing in there is an answer."""
    for _ in range(_MAX_LAYERS):
        if (start := answer_start(reply)) is None:
            return None
        reply = reply[start:]
    return reply


def _inside_markup(text: str, asked: str) -> str:
    """What the last answer tag or box holds, or a JSON object whose one key is what was asked for."""
    text = _FENCE_LANGUAGE.sub("", text)
    if len(parts := _ANSWER_TAG.split(text)) > 1:
        text = _CLOSING_TAG.split(parts[-1])[0].strip() or text
    if boxes := _BOXED.findall(text):
        plain = _LATEX_TEXT.sub(r"\1", boxes[-1]).replace("{,}", ",")
        text = re.sub(r"\\[, ;]", " ", re.sub(r"\\(?=[$%&#_])", "", plain)).strip() or text
    if (pair := _JSON_ANSWER.fullmatch(text.strip())) and "json" not in asked:
        key = pair["key"].lower().replace("_", " ")
        return pair["value"] if key == "answer" or _is_label(key, pair["value"], asked) else text
    return text


def _from_the_answer_on(text: str, asked: str) -> str:
    """A refusal keeps its opening, so that it is still known for one."""
    if verdict := _last_verdict(text, asked):
        return _without_lead_in(verdict, asked)
    if hedge := find_hedge(text):
        if hedge.is_guess:
            return hedge.offer
        return _without_lead_in(hedge.offer, asked) if _is_about_question(hedge.offer, asked) else hedge.doubt
    if is_refusal(text):
        return text
    body = _without_lead_in(text, asked)
    if body == text and not _asks_for_wording(asked):
        return _after_prose(text, asked) or text
    return body


def _last_verdict(text: str, asked: str) -> str | None:
    """What follows the last "Answer:" or "the answer is" that comes after some prose.

    A model that runs on into a question of its own has answered before that, and a page may print "Answer:" too.
    """
    text = _NEXT_QUESTION.split(text, maxsplit=1)[0]
    verdicts = list(_VERDICT.finditer(text))
    if not verdicts or not _WORDS.search(before := text[: verdicts[-1].start()]):
        return None
    opens_with_answer = verdicts[0].start() == 0 or _is_value(before.partition("\n")[0])
    may_be_print = _asks_for_wording(asked) and not before.endswith("\n\n")
    return text[verdicts[-1].end() :] if verdicts[-1]["final"] or not (opens_with_answer or may_be_print) else None


def _after_prose(text: str, asked: str) -> str | None:
    """The last sentence that names what was asked for, or else a last line that is a bare value or in bold."""
    text = _NEXT_QUESTION.split(text, maxsplit=1)[0]
    first, _, rest = text.partition("\n")
    if not _PROSE.search(first) or _is_value(_BREAK.split(first, maxsplit=1)[0]):
        return None
    for gap in reversed(list(_BREAK.finditer(text))[-_MAX_LAYERS:]):
        if _is_about_question(later := text[gap.end() :], asked):
            return _without_lead_in(later, asked)
    last = rest.rpartition("\n")[2].strip()
    return last if _is_value(last) or re.fullmatch(r"\*\*[^*]+\*\*\.?|\d+|\(?[A-Z](?:[).](?: .+)?)?", last) else None


def _is_about_question(text: str, asked: str) -> bool:
    """Whether `text` has a lead-in that names what was asked for, or the answer as such."""
    lead_in = text[: len(text) - len(_without_lead_in(text, asked))].lower()
    return any(word in _topic(asked) or re.fullmatch(_TEXT_NOUN, word) for word in re.findall(r"\w+", lead_in))


def _without_lead_in(text: str, asked: str) -> str:
    """`text` from where its answer starts. A text that is nothing but a lead-in is kept."""
    start = kept = 0
    for _ in range(_MAX_LAYERS):
        opening = text[start : start + _LEAD_IN_CHARACTERS]
        preface = _PREFACE.match(opening)
        if found := _PREAMBLE.match(opening) or (preface if preface and _is_preface(preface, asked) else None):
            start = kept = start + found.end()
        elif found := _FILLER.match(opening):  # it is cut only with a lead-in after it, or before a value
            start += found.end()
            kept = start if _is_value(text[start:]) and not _asks_for_wording(asked) else kept
        else:
            break
    length = _lead_in_length(text[start : start + _LEAD_IN_CHARACTERS], asked)
    return text[start + length if length else kept :] or text[kept:] or text


def _is_preface(preface: re.Match[str], asked: str) -> bool:
    """True of "Here is the total:", but not of "Here is my heart:"."""
    known = rf"{_TEXT_NOUN}|{_FIELD_NOUN}|{_MEDIUM}|information|result|following|requested|printed|found|says"
    return any(re.fullmatch(known, word) or word in _topic(asked) for word in re.findall(r"\w+", preface["about"]))


def _lead_in_length(opening: str, asked: str) -> int:
    # A quoted "is" is no verb.
    masked = _QUOTED.sub(lambda quoted: '"' * len(quoted[0]), opening)
    if (sentence := _SENTENCE.match(masked)) and _introduces_answer(sentence, asked):
        return sentence.end()
    if pronoun := _PRONOUN.match(opening):
        return pronoun.end()
    if (label := _LABEL.match(opening)) and _is_label(label["label"].lower(), opening[label.end() :], asked):
        return label.end()
    return 0


def _introduces_answer(sentence: re.Match[str], asked: str) -> bool:
    """True of "The total is", but not of "The sky is" unless the question is about the sky."""
    subject = sentence["subject"].lower()
    heads = (subject, subject.partition(", ")[0]) if subject.endswith(",") else (subject,)  # "total, with tax,"
    nouns = {re.sub(r'["*]', "", _PREPOSITION.split(head)[0]).rstrip().rpartition(" ")[2] for head in heads}
    known = f"{_TEXT_NOUN}|{_FIELD_NOUN}|{_MEDIUM}" if sentence["reports"] else f"{_TEXT_NOUN}|{_FIELD_NOUN}"
    if any(re.fullmatch(known, noun) for noun in nouns) or subject in ("correct option", "correct choice"):
        return True
    if re.search(rf"\b(?:on|in|of) th(?:e|is) {_MEDIUM}\b", subject):
        return True
    return bool(nouns & set(re.findall(r"\w+", asked))) and bool(sentence["reports"] or not _asks_for_wording(asked))


def _is_label(label: str, rest: str, asked: str) -> bool:
    """Where the wording itself is asked for, words shared with the question may well be part of it."""
    words = set(re.findall(r"\w+", label))
    others = words - set(re.findall(r"\w+", asked))
    if not words or _asks_for_wording(asked):
        return False
    usual, on_topic = all(map(_LABEL_WORD.fullmatch, others)), bool(words & _topic(asked))
    if not others or (usual and on_topic):
        return True
    return (usual or on_topic) and _is_value(rest.partition("\n")[0])


def _request(asked: str) -> str:
    """Instructions after the first sentence do not count."""
    return re.split(r"[?.] ", asked, maxsplit=1)[0]


def _asks_for_wording(asked: str) -> bool:
    return bool(_ASKS_FOR_WORDING.search(_request(asked)))


def _topic(asked: str) -> set[str]:
    return {word for word in re.findall(r"\w+", _request(asked)) if not _SMALL_WORD.fullmatch(word)}


def _answer_lines(text: str, spans_lines: bool) -> list[str]:
    lines = [line.strip() for line in text.strip().splitlines()]
    for count, (previous, line) in enumerate(pairwise(lines), 1):
        if not line or _COMMENTARY.match(line):
            return lines[:count]
        if not spans_lines and (_ends_sentence(previous, line) or (count == 1 and _is_value(previous))):
            return lines[:count]
    return lines


def _ends_sentence(line: str, following: str) -> bool:
    """The full stop of "Hale & Co." does not, unless other words than a name follow. That of an option does."""
    if not _ABBREVIATION.search(line[-20:]) or re.fullmatch(r"[A-Z]\.", line):
        return line[-1] in _FULL_STOPS
    return bool(
        _PROSE.search(following) or (_COMPANY_FORM.search(line) and re.search(r"\d|\b(?!of|and)[a-z]", following))
    )


def _without_remarks(answer: str, asked: str, *, introduced: bool) -> str:
    """Running text loses a remark only after a lead-in, which shows that the model is speaking for itself."""
    wording = _asks_for_wording(asked)
    first_sentence = _NEXT_SENTENCE.split(answer, maxsplit=1)[0]
    if (_is_value(first_sentence) and not wording) or (
        introduced and _COMMENTARY.match(answer, len(first_sentence) + 1)
    ):
        answer = first_sentence
    if introduced and (quote := _QUOTE_THEN_REMARK.fullmatch(answer)):
        return quote[1]
    if wording or not (remark := _REMARK.search(answer)) or _ALTERNATIVE.search(answer, remark.end()):
        return answer
    before, set_off = answer[: remark.start()], remark["mark"] != " "
    is_complete = _is_value(before) or (introduced and (before.isdigit() or (set_off and bool(remark["where"]))))
    return before if is_complete else answer


def _is_value(text: str) -> bool:
    """Whether `text` is a complete price or date. A bare "24" may go on with "hours"."""
    text = normalize(text[:_LEAD_IN_CHARACTERS]).strip("*").rstrip("*.")
    amount = parse_amount(text)
    return bool(read_dates(text)) or bool(amount and not amount.unit and not text.isdigit())


def _unwrapped(text: str, stops: str) -> str:
    """Without the marks around it and the `stops` at its end. It never becomes empty."""
    for _ in range(_MAX_LAYERS):
        if not text.endswith("..."):
            text = text.rstrip(stops).rstrip() or text
        text = _inside_wrapper(text) or text
    return text


def _inside_wrapper(text: str) -> str:
    for opening, closing in _WRAPPERS:
        if text.startswith(opening) and text.endswith(closing):
            inside = text[len(opening) : -len(closing)]
            if closing not in re.sub(r"(?<=\w)['’](?=\w)", "", inside):  # apostrophes close nothing
                return inside.strip()
    return ""
