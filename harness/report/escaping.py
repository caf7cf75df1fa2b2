"""Users' text, made inert for each place that shows it."""

import re

_MARKDOWN = re.compile(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.", re.IGNORECASE)
_LATEX = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
    }
)


def for_terminal(text: str) -> str:
    """Control characters, line breaks and changes of direction are spelt out, as in `\\x1b`."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else each.encode("unicode_escape").decode() for each in text)


def for_markdown(text: str) -> str:
    """An underscore inside a word means nothing to Markdown, and is left readable."""
    return _MARKDOWN.sub(r"\\\g<0>", for_terminal(text))


def for_latex(text: str) -> str:
    return re.sub("-(?=-)", "-{}", for_terminal(text).translate(_LATEX))


def for_spreadsheet(text: str) -> str:
    """A leading apostrophe keeps a would-be formula as text."""
    text = for_terminal(text)
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) else text
