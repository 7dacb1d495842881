"""Tables for a paper. They need the booktabs package."""

import re
import unicodedata
from collections.abc import Sequence

_SPECIAL = {c: f"\\{c}" for c in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
}
_GREEK = "αβγδεζηθικλμνξπρστυφχψω"


def escaped(text: str) -> str:
    """In braces, so that a row's first [ or * is not taken for an argument of the row before."""
    return "{" + re.sub("-(?=-)", "-{}", "".join(map(_character, text))) + "}"


def number(text: str, bold: bool = False) -> str:
    """From a number as the console shows it."""
    text = text.replace(",", "{,}")
    return rf"\mathbf{{{text}}}" if bold else text


def tabular(rows: Sequence[Sequence[str]], comment: str) -> str:
    """From cells that are already LaTeX. The first row is the header."""
    header, *body = (" & ".join(row) + r" \\" for row in rows)
    lines = [
        *(f"% {line}" for line in [*comment.splitlines(), r"Needs \usepackage{booktabs}."]),
        rf"\begin{{tabular}}{{l{'r' * (len(rows[0]) - 1)}}}",
        *(r"\toprule", header, r"\midrule", *body, r"\bottomrule"),
        r"\end{tabular}",
    ]
    return "\n".join(lines) + "\n"


def _character(c: str) -> str:
    if c in _GREEK:
        return f"$\\{unicodedata.name(c).split()[-1].lower().replace('lamda', 'lambda')}$"
    is_accented = "À" <= c <= "ÿ" and unicodedata.decomposition(c)
    if c.isascii() or is_accented:
        return _SPECIAL.get(c, c)
    # XeLaTeX and LuaLaTeX take any character. pdfLaTeX would stop, and so gets its code.
    return rf"\ifdefined\Uchar{{{c}}}\else{{U+{ord(c):04X}}}\fi{{}}"
