"""Finds the words with which a model introduces its answer."""

import re

from harness.core.text import normalize

_MAX_CHARACTERS = 300

# What any question may be answered about, and what the text is printed on.
_TEXT_NOUN = re.compile(r"answer|words?|text|phrase|line|paragraph")
_FIELD_NOUN = re.compile(r"total|amount|date|address|name|number|title|value")
_MEDIUM = r"(?:image|picture|photo|receipt|invoice|document|page|sign|label|ticket)"

_QUOTED = re.compile(r"\"[^\"]*\"|“[^“”]*”|(?<!\w)'[^']*'(?!\w)")
_ASKS_FOR_WORDING = re.compile(r"\b(?:says?|reads?|written|text|line|paragraph|transcribe|slogan|title)\b")
_PREPOSITION = re.compile(
    r" (?:of|on|in|at|to|for|from|that|which|with|after|before|above|below|under|next|just|directly"
    r"|immediately|following|shown|printed|written|displayed|listed|mentioned|visible|paid|due)\b"
)

_PREAMBLE = re.compile(
    rf"(?:(?:based on|according to|in|on|from) th(?:e|is) (?:\w+ )?{_MEDIUM},"
    r"|i(?:['’]?m| am) (?:not (?:\w+ )?(?:sure|certain)|unsure),? but"
    r"(?: i think)?(?: it(?: is|['’]s| might be))?"
    r"|[*_]{0,2}(?:final |short )?answer[*_]{0,2} ?:(?:[*_]{1,2}(?=\s))?)\s*",
    re.IGNORECASE,
)
# The verb must be in lower case: "THE WORD IS OUT" and "The Name Is Bond" are print.
_SENTENCE = re.compile(
    r"[Tt]h(?:e|is) (?P<subject>[^\n]+?)(?<! that)(?<! which)(?<! it) "
    r"(?:(?P<reports>says|reads|(?:is|was) (?:issued (?:by|on)|located at|dated|titled|called|named|from))"
    r"|is|are|was)(?: as follows)?(?: ?:\s*|,?\s+)"
)
_PRONOUN = re.compile(r"[Ii]t (?:says|reads)(?::\s*|,?\s+)|[Ii]t(?: is|['’]s) (?=[\"“$€£]|(?:RM ?)?\d)")
_LABEL = re.compile(r"[*_]{0,2}(?P<label>[A-Za-z ]+?)[*_]{0,2} ?:(?:[*_]{1,2}(?=\s))?\s*")


def without_lead_in(reply: str, question: str) -> str:
    """`reply` from where its answer starts. A reply that is nothing but a lead-in is kept."""
    if preamble := _PREAMBLE.match(reply[:_MAX_CHARACTERS]):
        reply = reply[preamble.end() :] or reply
    asked = normalize(_QUOTED.sub(" ", question))
    return reply[_lead_in_length(reply[:_MAX_CHARACTERS], asked) :] or reply


def asks_for_wording(question: str) -> bool:
    """Whether the answer is running text. Instructions after the first sentence do not count."""
    return bool(_ASKS_FOR_WORDING.search(re.split(r"[?.] ", normalize(question), maxsplit=1)[0]))


def _lead_in_length(opening: str, asked: str) -> int:
    # A quoted "is" is no verb.
    masked = _QUOTED.sub(lambda quoted: '"' * len(quoted[0]), opening)
    if (sentence := _SENTENCE.match(masked)) and _introduces_answer(sentence, asked):
        return sentence.end()
    if pronoun := _PRONOUN.match(opening):
        return pronoun.end()
    if (label := _LABEL.match(opening)) and _repeats_question(label["label"].lower().split(), asked):
        return label.end()
    return 0


def _introduces_answer(sentence: re.Match[str], asked: str) -> bool:
    """True of "The total is", but not of "The sky is" unless the question is about the sky."""
    subject = sentence["subject"].lower()
    noun = _PREPOSITION.split(subject)[0].replace('"', "").rstrip().rpartition(" ")[2]
    if _TEXT_NOUN.fullmatch(noun) or _FIELD_NOUN.fullmatch(noun):
        return True
    if re.search(rf"\b(?:on|in|of) th(?:e|is) {_MEDIUM}\b", subject):
        return True
    if sentence["reports"]:
        return bool(re.fullmatch(_MEDIUM, noun)) or noun in re.findall(r"\w+", asked)
    return _repeats_question([noun], asked)


def _repeats_question(words: list[str], asked: str) -> bool:
    """Where the wording itself is asked for, words shared with the question may well be part of it."""
    return not asks_for_wording(asked) and set(words) <= set(re.findall(r"\w+", asked))
