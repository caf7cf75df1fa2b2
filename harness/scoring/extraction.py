"""Takes the answer out of a reply by rules. It sees the question, and never a gold answer."""

import re
from itertools import pairwise

from harness.core.dates import read_dates
from harness.core.text import AN_ANSWER, MEDIUM, answer_start, find_hedge, is_refusal, normalize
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
    *((f"<{tag}>", f"</{tag}>") for tag in ("b", "i", "em", "strong", "p", "code")),
    *(("“", "”"), ("‘", "’"), ("„", "“"), ("«", "»"), ("「", "」"), ("『", "』"), ("[[", "]]"), ('["', '"]')),
)
_ANSWER_KEYS = {"answer", "final answer", "final", "conclusion", "result", "output", "response"}
_OPENING_TAG = re.compile(r"<(?P<own>\|begin_of_(?=box|solution))?(?P<name>\w+)(?(own)\|)>")
_END_OF_TURN = re.compile(r"(?:</s>|<\|(?:im_end|endoftext|eot_id|end)\|>|<end_of_(?:turn|utterance)>)\s*$")
_BOXED = re.compile(r"\\(?:boxed|fbox) ?\{((?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\})*)\}")
_LATEX_TEXT = re.compile(r"\\(?:text|math)(?:bf|rm|it|tt)? ?\{([^{}]*)\}")
_ONLY_LATEX_TEXT = re.compile(rf"^\s*\$*{_LATEX_TEXT.pattern}\$*\s*$")
_PLAIN_MATH = re.compile(r"\$\$?([^$\\^_{}]+)\$\$?|\\[(\[]([^$\\^_{}]+)\\[)\]]|\$([A-Z])")
_FENCE_LANGUAGE = re.compile(r"(?<=```)(?:json|text|txt|plaintext|markdown)(?=\n)")
_JSON_OBJECT = re.compile(r"(?:```\s*)?\{[^{}]*\}(?:\s*```)?")
_JSON_PAIR = re.compile(r"""[{,]\s*["']([\w ]+)["']\s*:\s*(?:("[^"\\]+"|'[^'\\]+'|-?[\d.]+)(?=\s*[,}]))?""")

# What any question may be answered about.
_TEXT_NOUN = r"answer|words?|text|phrase|line|paragraph|transcription"
_FIELD_NOUN = r"total|amount|date|address|name|number|title|value"
_LABEL_WORD = re.compile(rf"{_FIELD_NOUN}|{MEDIUM}|grand|final|due|paid|payable|no|of|company")

# The question.
_QUOTED = re.compile(r"\"[^\"]*\"|“[^“”]*”|(?<!\w)'[^']*'(?!\w)")
_ASKS_FOR_WORDING = re.compile(r"\b(?:says?|reads?|written|text|line|paragraph|transcribe|slogan|title)\b")
_ASKS_FOR_LINES = re.compile(r"\b(?:address|paragraph|lines|transcribe)\b", re.IGNORECASE)
_FIELD_NAME = re.compile(
    rf"(?:\b(?:is|are|was|read|extract|give|find)|'s) the (?P<name>[\w ]+?)"
    rf"(?: (?:in|on|of|from) th(?:e|is) {MEDIUM})?\W*$"
)
_SMALL_WORD = re.compile(rf"what|which|who|the|this|an?|is|are|was|in|on|of|for|to|{MEDIUM}")

# What comes before an answer.
_COLON = r"[*_]{0,2} ?[:：](?:[*_]{1,2}(?=\s))?\s*"
_PREAMBLE = re.compile(
    r"(?:(?:based on|according to|in|on|from|looking at|(?:after |upon )?(?:examin|review|read|check|analy[sz])ing"
    rf"|as (?:shown|printed|seen) [io]n) (?:the|this|your) (?:\w+ ){{0,4}}{MEDIUM}"
    r"(?:(?: (?:you|you've|have|provided|shown|given|shared|above|closely|carefully))*,|(?: provided)?(?= the ))"
    r"|here it is:"
    r"|i(?:['’]?m| am) (?:not (?:\w+ )?(?:sure|certain)|unsure),? but(?: i think)?(?: it(?: is|['’]s| might be))?"
    rf"|(?:#+ )?[*_]{{0,2}}(?:(?:final |short |correct )?answer|答案)(?:{_COLON}|[*_]{{0,2}}\n))\s*",
    re.IGNORECASE,
)
_PREFACE = re.compile(
    r"(?:[Hh]ere(?:['’]s| is| are)|Below is|I (?:can see|see|found|read|have \w+ed)|The following is)"
    r"(?P<about>[^:\n]*):[*_]{0,2}\s+"
)
_FILLER = re.compile(
    r"(?:(?:Sure|Certainly|Of course|Okay|Yes)[,.!]|(?:So|Thus|Therefore|Hence|Probably),?|Not sure, but"
    r"|(?:I|[Ww]e) (?:can see|see|think|believe)(?: that)?|[Ii]t (?:appears|seems|looks)(?: that| like))\s+"
)
_IS = (
    r"(?:is|are|was)(?: (?:shown|listed|printed|given|written|stated) as| probably| likely| clearly)?"
    r"|(?:comes|amounts) to|(?:appears|seems) to be|appears as|looks like|would be"
)
_AS_PRINTED = (
    r"(?:,? (?:exactly )?(?:as )?(?:shown|printed|listed|written))?"
    rf"(?: [io]n (?:it|th(?:e|is) {MEDIUM}))?,?"
)
_DENIES = re.compile(
    r"(?:\b(?:not|no|cannot|if|whether|unless|or|wrong)|n['’]t)\b(?:(?!\bbut\b)[^.,;!\n–—])*$", re.IGNORECASE
)
_CONCLUDES = re.compile(r"\b(?:wait|actually|correction|sorry|so|thus|therefore|grand|final)\b", re.IGNORECASE)
# The verb must be in lower case: "THE WORD IS OUT" and "The Name Is Bond" are print.
_SENTENCE = re.compile(
    r"[Tt]h(?:e|is) (?P<subject>[^\n]+?)(?<! that)(?<! which)(?<! it) "
    r"(?:(?P<reports>says|reads|(?:is|was) (?:issued (?:by|on)|located at|dated|titled|called|named|from)"
    rf"|(?:shows|lists|gives)(?: an? {MEDIUM} with)? (?:an?|the) (?:\w+ )?(?:{_FIELD_NOUN}) (?:of|as))"
    rf"|{_IS})(?: as follows)?(?: ?:\s*|,?\s+)"
)
_PREPOSITION = re.compile(
    r" (?:of|on|in|at|to|for|from|that|which|with|after|before|above|below|under|next|just|directly"
    r"|immediately|following|shown|printed|written|displayed|listed|mentioned|visible|paid|due)\b"
)
_PRONOUN = re.compile(
    r"[Ii]t (?:says|reads)(?::\s*|,?\s+)"
    r"|(?:[Ii]t|That)(?: is|['’]s| looks like| (?:appears|seems) to be| would be) "
    r"(?=[\"“$€£]|(?:[A-Z]+[ -]?)?\d|[A-Z]\.?$)"
)
_SPEAKER = re.compile(r"assistant|response|result|output|extracted (?:text|value)")
_LABEL = re.compile(rf"(?:[-•] )?[*_]{{0,2}}(?P<label>[A-Za-z][A-Za-z .#()/]*?){_COLON}")
_VERDICT = re.compile(
    r"(?:^|(?<=[.!] )|(?<=, ))(?:#+ )?[*_]{0,2}(?:(?:[Ss]o|Thus|Therefore|Hence|but) )?(?:[Tt]he |[Mm]y )?"
    r"(?i:(?P<final>final )?(?:(?:correct |right |best )?answer|(?P<mended>correction)"
    r"|(?:correct|right|best) (?:option|choice)))"
    rf"(?:{_COLON}|[*_]{{0,2}}\n\s*| is(?:{_COLON}| (?!(?:[a-z]+ed|found|shown|written|in|on|at|not) )))(?=\S)",
    re.MULTILINE,
)
_NEXT_QUESTION = re.compile(r"\n(?:Question|Q|User):")
_WORDS = re.compile(r"\b[a-z]+ [a-z]+\b(?!\.\w)")
_PROSE = re.compile(rf"{_WORDS.pattern}[^\n]{{0,300}}?[.:!](?:\s|$)")
_BREAK = re.compile(r"\n\s*|(?<=[.!]) (?=[A-Z])")

# What comes after one.
_COMMENTARY = re.compile(
    r"(?:Question|Answer|Explanation|Note|User|Assistant):|(?:This|It|There|I) (?:is|are|appears|hope)\b"
    r"|Th(?:e|is) (?:image|picture|photo|receipt|document|sign|text|answer|address)\b|Let me know\b"
    r"|Please note\b|Hope th"
)
_NEXT_SENTENCE = re.compile(r"(?<=[.\"”*]) (?=(?:The|This|It|There|Let|Please|Hope|Before|After|You) [a-z])")
_QUOTE_THEN_REMARK = re.compile(r"(?:(?:the|an?) )?(\"[^\"]+\"|“[^“”]+”|\*\*[^*]+\*\*)(?:,? \(?[a-z][^\"“*]*|\.)?")
_REMARK = re.compile(
    r"(?:, | \(| [-–—] |; | )(?:(?P<where>as (?:shown|printed|stated|listed|seen|written|indicated)"
    r"|according to|based on"
    r"|(?:which (?:is )?)?(?:printed|shown|located|listed|written|found|appears) (?:at|in|on|near|next)"
    rf"|see the|although|[io]n th(?:e|is) {MEDIUM}\.?$)"
    r"|(?:of )?which|but (?:it|I|the)\b|and (?:it )?was paid|(?:in|ex)(?:cl\b|cluding|clusive)"
    r"|(?:with|before|after) (?:tax|VAT|GST|rounding|discount)"
    r"|(?:tax|VAT|GST) included|paid (?:by|in|with)|(?:at|on|in) the (?:top|bottom|receipt|invoice|image)"
    rf"|in total|is the (?:{_FIELD_NOUN})\.?$)"
)
_CLAUSE = re.compile(r"(?:[,;] | (?=and ))(?:and the|the|with an?|after an?)\b")
_ALTERNATIVE = re.compile(
    rf"\b(?i:or|maybe|perhaps|possibly|it (?:could|might|may)(?: also)? be),? (?:[a-z]+ ){{0,3}}{AN_ANSWER}"
)
_ABBREVIATION = re.compile(
    r"(?<![\w.])(?:[A-Z][A-Za-z]{0,2}|(?:[A-Za-z]{1,2}\.)+[A-Za-z]{1,2}"
    r"|(?i:[b-df-hj-np-tv-xz]{2,5}|co|inc|corp|bros|dept|assoc|assn|univ|inst|prof|intl|natl|gmbh|govt|messrs"
    r"|ltda|c[ií]a|gebr|elec|hosp|distrib|equip|constr|mgmt|serv))\.$"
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
    answer = answer.replace("\\$", "$")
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
    """What the last box holds, or the tag or JSON key that is named for the answer or for what was asked."""
    text, names = _END_OF_TURN.sub("", _FENCE_LANGUAGE.sub("", text)) or text, {_field_name(asked), *_ANSWER_KEYS}
    if tags := [tag for tag in _OPENING_TAG.finditer(text) if tag["own"] or _as_words(tag["name"]) in names]:
        last = next((tag for tag in reversed(tags) if "answer" in tag["name"].lower()), tags[-1])
        text = re.split(rf"(?i)</{last['name']}>|<\|end_of_\w+\|>", text[last.end() :])[0].strip() or text
    if boxes := _BOXED.findall(text) or _ONLY_LATEX_TEXT.findall(text):
        plain = _LATEX_TEXT.sub(r"\1", boxes[-1]).replace("{,}", ",")
        text = re.sub(r"\\[, ;]", " ", re.sub(r"\\(?=[$%&#_])", "", plain)).strip() or text
    if not _JSON_OBJECT.fullmatch(text.strip()) or "json" in asked:
        return text
    pairs = [(_as_words(key), value) for key, value in _JSON_PAIR.findall(text)]
    found = [value for key, value in pairs if key in names or (len(pairs) == 1 and _is_label(key, value, asked))]
    return str(found[0]) if len(found) == 1 and found[0] else text


def _as_words(key: str) -> str:
    return key.lower().replace("_", " ")


def _from_the_answer_on(text: str, asked: str) -> str:
    """A refusal keeps its opening, so that it is still known for one."""
    if verdict := _last_verdict(text, asked):
        return _without_lead_in(verdict, asked)
    if statement := _stated_value(text, asked):
        return statement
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
    if not verdicts or not (before := text[: (last := verdicts[-1]).start()]):
        return None
    opens_with_answer = verdicts[0].start() == 0 or _is_value(before.partition("\n")[0])
    may_be_print = _asks_for_wording(asked) and not before.endswith("\n\n")
    follows_prose = _WORDS.search(before) or before.strip().count("\n") > 1
    overrules = last["final"] or (last["mended"] and not may_be_print)
    return text[last.end() :] if overrules or (follows_prose and not (opens_with_answer or may_be_print)) else None


def _stated_value(text: str, asked: str) -> str | None:
    """What follows the field's own name, as in "Judging by the photo, the total is", "Total:" or "a total of"."""
    text, name = _NEXT_QUESTION.split(text, maxsplit=1)[0], _field_name(asked)
    if not name or name not in text.lower() or _asks_for_wording(asked) or _is_value(_BREAK.split(text, maxsplit=1)[0]):
        return None
    if (bare := re.match(rf"(?i){name} (?!- )", text)) and _is_value(text[bare.end() :]):
        return text[bare.end() :]
    subject = (
        r"(?i:(?:(?:\b(?:the|your)|['’]s) |^(?:[-•] |\d\. )?[*_]{0,2})(?:printed |grand |final )?"
        rf"{name}(?: amount)?){_AS_PRINTED}"
    )
    verb = rf"(?: (?:{_IS}|reads|=)(?:{_COLON}| )|{_COLON})"
    return _after_statement(subject + verb, text) or _after_statement(rf"\b(?:an?|the) (?i:{name}) (?:of|as) ", text)


def _after_statement(pattern: str, text: str) -> str | None:
    """The first that is not denied counts, unless the model then corrects it or draws a conclusion."""
    start = 0
    for found in re.finditer(pattern + AN_ANSWER, text, re.MULTILINE):
        clause = text[max(start, found.start() - _LEAD_IN_CHARACTERS) : found.end()]
        if not _DENIES.search(clause) and (not start or _CONCLUDES.search(clause)):
            start = found.end()
    return text[start:] if start else None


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
    known = rf"{_TEXT_NOUN}|{_FIELD_NOUN}|{MEDIUM}|information|result|following|requested|printed|found|says"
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
    known = f"{_TEXT_NOUN}|{_FIELD_NOUN}|{MEDIUM}" if sentence["reports"] else f"{_TEXT_NOUN}|{_FIELD_NOUN}"
    if any(re.fullmatch(known, noun) for noun in nouns) or subject in ("correct option", "correct choice"):
        return True
    if re.search(rf"\b(?:on|in|of) th(?:e|is) {MEDIUM}\b", subject):
        return True
    return bool(nouns & set(re.findall(r"\w+", asked))) and bool(sentence["reports"] or not _asks_for_wording(asked))


def _is_label(label: str, rest: str, asked: str) -> bool:
    """Where the wording itself is asked for, words shared with the question may well be part of it."""
    words = set(re.findall(r"\w+", label))
    others = words - set(re.findall(r"\w+", asked))
    if not words or _asks_for_wording(asked):
        return False
    usual, on_topic = all(map(_LABEL_WORD.fullmatch, others)), bool(words & _topic(asked))
    if not others or (usual and on_topic) or _SPEAKER.fullmatch(label):
        return True
    return (usual or on_topic) and _is_value(rest.partition("\n")[0])


def _request(asked: str) -> str:
    """Instructions after the first sentence do not count."""
    return re.split(r"[?.] ", asked, maxsplit=1)[0]


def _asks_for_wording(asked: str) -> bool:
    return bool(_ASKS_FOR_WORDING.search(_request(asked)))


def _field_name(asked: str) -> str:
    """The "due date" of "What is the due date on this bill?", or empty for a question of another form."""
    found = _FIELD_NAME.search(_request(asked)[:_LEAD_IN_CHARACTERS])
    return found["name"] if found else ""


def _topic(asked: str) -> set[str]:
    return {word for word in re.findall(r"\w+", _request(asked)) if not _SMALL_WORD.fullmatch(word)}


def _answer_lines(text: str, spans_lines: bool) -> list[str]:
    lines = [line.strip() for line in text.strip().splitlines()]
    for count, (previous, line) in enumerate(pairwise(lines), 1):
        if _ALTERNATIVE.match(line):
            continue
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
    is_whole = (_is_value(first_sentence) and not wording) or (
        introduced and _COMMENTARY.match(answer, len(first_sentence) + 1)
    )
    if is_whole and not _ALTERNATIVE.search(answer, len(first_sentence)):
        answer = first_sentence
    if introduced and (quote := _QUOTE_THEN_REMARK.fullmatch(answer)):
        return answer if _ALTERNATIVE.search(answer, quote.end(1)) else quote[1]
    remark = _REMARK.search(answer) or (introduced and _CLAUSE.search(answer))
    if wording or not remark or _ALTERNATIVE.search(answer, remark.start()):
        return answer
    before = answer[: remark.start()]
    is_complete = _is_value(before) or (introduced and (before.isdigit() or remark.lastgroup == "where"))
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
