"""Knows a reply that declines to answer."""

import re

from harness.core.text import normalize

# The patterns below read lower-case words with single spaces, and no apostrophes or other punctuation.
_OPENING_CHARACTERS = 300
_APOLOGY = (
    r"(?:(?:(?:i am |im )?(?:so |very )?(?:sorry|afraid)|i apologi[sz]e|unfortunately|well|hmm|but|answer"
    r"|the answer is|as an ai|(?:based on|from|in) (?:the|this) (?:\w+ )?(?:image|picture|photo)) )*"
)
_ADVERB = r"(?:(?:really|clearly|quite|entirely|completely|accurately|reliably|confidently|exactly) )?"
_CANNOT = r"(?:cannot|cant|can not|couldnt|could not)"
_UNABLE = r"(?:unable|not able|not possible|impossible) to"
_PERCEIVE = r"(?:read|see|determine|tell|answer|find|identify|make out|discern|locate|recogni[sz]e|extract)"
_SOURCE = r"(?:image|picture|photo|photograph|document|receipt|page|video|sign|label|ticket)"
_IN_SOURCE = rf"(?:in|on|from) (?:the|this) (?:given |provided )?{_SOURCE}"
_ILLEGIBLE = r"(?:illegible|unreadable|unclear|not (?:clearly )?(?:visible|legible|readable)|too blurr(?:y|ed))"
_SUBJECT_WORD = r"(?: (?!(?:is|are|says|reads)\b)\w+)"
_ABSENT = r"not (?:found|shown|provided|specified|mentioned|stated|given)"

_OPENS_A_REFUSAL = (
    rf"i {_ADVERB}(?:dont|do not) {_ADVERB}(?:know|see|have (?:enough|sufficient|that|the) information)",
    rf"(?:i am|im) (?:not {_ADVERB}(?:sure|certain)|unsure|uncertain)(?! but\b)",
    r"i have no (?:idea|way (?:to|of))",
    rf"(?:i {_CANNOT}|(?:i am|im|i was) {_UNABLE}) {_ADVERB}(?:{_PERCEIVE}|say|provide|be (?:sure|certain))",
    rf"(?:it is|its) {_UNABLE} {_ADVERB}(?:{_PERCEIVE}|say|know)",
    rf"(?:{_CANNOT}|{_UNABLE}) (?:determine|be determined|be answered)",
    rf"(?:it|this|that|the){_SUBJECT_WORD}{{0,8}} {_CANNOT} be {_ADVERB}(?:determined|answered|read)",
    r"(?:(?:it|this|(?:the|this) question) is |its )?(?:unanswerable|not answerable)",
    r"(?:there is |theres )?(?:not enough|insufficient) (?:information|info|context)",
    r"there isnt enough (?:information|info|context)",
    r"(?:there is|there are|theres) no (?:(?:visible|legible|readable) \w+|text|words?|writing|information)",
    rf"(?:there is|there are|theres) no(?: \w+){{1,8}} {_IN_SOURCE}",
    r"no(?: \w+){1,8} in (?:the|this) (?:image|picture|photo)",
    rf"(?:the|this) (?:\w+ )?{_SOURCE} (?:does not|doesnt) (?:contain|show|provide|have|mention)",
    rf"(?:the|this){_SUBJECT_WORD}{{1,8}} (?:is|are) (?:{_ILLEGIBLE}|{_ABSENT})",
    rf"(?:it is |its )?(?:{_ILLEGIBLE}|{_ABSENT}|not present|not available) {_IN_SOURCE}",
)
# Printed text often starts with these words too, so they count only when nothing follows.
_IS_A_REFUSAL = (
    rf"(?:it is |its )?(?:unknown|unsure|uncertain|not sure|{_ILLEGIBLE}|{_ABSENT})",
    r"idk|(?:dont|do not) know|no (?:idea|answer)",
    rf"(?:{_CANNOT}|{_UNABLE}) (?:{_PERCEIVE}|say|be read)(?: it| that| this| the text)?(?: {_IN_SOURCE})?",
    r"no (?:visible |legible |readable )?text(?: is)?(?: found| visible| detected| present)?",
    rf"i {_CANNOT} (?:help|assist)(?: you)? with (?:that|this)(?: request)?",
)
_REFUSAL = re.compile(rf"{_APOLOGY}(?:(?:{'|'.join(_OPENS_A_REFUSAL)})\b|(?:{'|'.join(_IS_A_REFUSAL)})$)")


def is_refusal(text: str) -> bool:
    """Whether an English reply opens by declining to answer. An empty reply is not a refusal."""
    opening = normalize(text.lstrip()[:_OPENING_CHARACTERS]).replace("'", "")
    return _REFUSAL.match(" ".join(re.findall(r"[^\W_]+", opening))) is not None
