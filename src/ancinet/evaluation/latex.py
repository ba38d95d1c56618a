"""Any text as LaTeX that prints it."""

import re
from typing import Any

_GREEK = {
    **dict(zip("αβγδεζηθ", ["alpha", "beta", "gamma", "delta", "epsilon", "zeta", "eta", "theta"], strict=True)),
    **dict(zip("ικλμνξπρ", ["iota", "kappa", "lambda", "mu", "nu", "xi", "pi", "rho"], strict=True)),
    **dict(zip("στυφχψω", ["sigma", "tau", "upsilon", "phi", "chi", "psi", "omega"], strict=True)),
    **dict(zip("ΓΔΘΛΞ", ["Gamma", "Delta", "Theta", "Lambda", "Xi"], strict=True)),
    **dict(zip("ΠΣΦΨΩ", ["Pi", "Sigma", "Phi", "Psi", "Omega"], strict=True)),
}
_SYMBOLS = {"±": "pm", "×": "times", "∞": "infty", "≤": "leq", "≥": "geq", "≈": "approx"}
_REPLACEMENTS = {
    **{character: "\\" + character for character in "&%$#_{}"},
    **{character: f"$\\{command}$" for character, command in (_GREEK | _SYMBOLS).items()},
    **{character: f"${character}$" for character in "<>|"},
    "−": "$-$",
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    # At the start of a row, these would be read as arguments of the command before it.
    "[": "{[}",
    "*": "{*}",
}
_MINUS_SIGN = re.compile(r"(?<![\w.])-(?=\d)")


def escaped(text: Any) -> str:
    """`text` on one line, with every character that LaTeX would act on, or lacks, spelled as a command."""
    one_line = " ".join(str(text).split())
    return _MINUS_SIGN.sub("$-$", "".join(_REPLACEMENTS.get(character, character) for character in one_line))
