"""Text for standard output. On Windows, a pipe's code page can lack µ, × and other signs."""

import codecs
import sys

_SPELLINGS = {"µ": "u", "×": "x", "·": "*", "√": "sqrt", "²": "^2", "ᵀ": "^T", "α": "alpha"}
SPELLED = "litenn.spelled"  # the name of a handler for `errors=`


def printable(text: str) -> str:
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    return text.encode(encoding, SPELLED).decode(encoding)


def _spell(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    sign = error.object[error.start]
    return _SPELLINGS.get(sign) or ascii(sign)[1:-1], error.start + 1


codecs.register_error(SPELLED, _spell)
