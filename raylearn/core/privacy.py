"""Keeping credentials out of what raylearn prints and stores."""

import json
import os
import re
from collections.abc import Mapping
from urllib.parse import quote, quote_plus

HIDDEN = "***"
_NOT_A_SECRET = r"(?!\$\{env:\w+\}(?:[@&\s]|$))"
_SECRET_PARAMETERS = r"[\w-]*(?:token|signature|secret|password|credential|(?:api|access|account)[_-]?key)|key|sig|pwd"
_IN_URIS = [
    # A password may itself hold an @ or a slash, so it reaches to the last @. A port number is no password.
    re.compile(rf"(://(?:\$\{{env:|[^\s/:])*(?<!\$\{{env):)(?!\d+/){_NOT_A_SECRET}\S+(?=@)"),
    re.compile(rf"(https?://){_NOT_A_SECRET}[^\s/:@]+(?=@[^\s/@]*(?:[\s/]|$))"),
    re.compile(rf"([?&](?:{_SECRET_PARAMETERS})=){_NOT_A_SECRET}[^\s&'\"]+", re.I),
]
_SECRET_VARIABLE = re.compile(r"(TOKEN|SECRET|PASSWORD|PASSWD|KEY)$", re.I)
_SHORTEST_SECRET = 8  # a shorter value would also match ordinary words
_ORDINARY = re.compile(r".{1,3}|[A-Za-z][a-z]{0,11}|[-+.\d]{1,7}")
_private: dict[str, bool] = {}
"""The texts that variables have brought into the arguments of the user's code, and whether each is an ordinary one: a
word, a small number or a path, which raylearn's own sentences may hold by chance."""


def note_private(value: str) -> None:
    """Hides this value from now on, also in the spellings in which a message may quote it."""
    escaped = [repr(value)[1:-1], json.dumps(value)[1:-1], quote(value, safe=""), quote_plus(value)]
    for spelling in (value, *escaped, *value.splitlines()):
        text = spelling.strip()
        if text:
            _private[text] = bool(_ORDINARY.fullmatch(text)) or os.path.exists(text)


def private_texts() -> dict[str, bool]:
    """The private texts, to hand to `adopt_private_texts` in another process, which may not have the variables."""
    return dict(_private)


def adopt_private_texts(texts: Mapping[str, bool]) -> None:
    _private.update(texts)


def without_private_texts(text: str, *, is_foreign: bool = False) -> str:
    """Hides the private texts. An ordinary one is hidden only in a foreign text, such as an env's error, and only
    where it stands by itself, so that a value of 3 leaves 0.35 and int32 alone."""
    for private, is_ordinary in sorted(_private.items(), key=lambda entry: -len(entry[0])):
        if not is_ordinary:
            text = text.replace(private, HIDDEN)
        elif is_foreign:
            text = re.sub(_by_itself(private), HIDDEN, text)
    return text


def _by_itself(private: str) -> str:
    """A pattern that finds the text where it stands by itself. Letters may touch a number of several digits, as in
    "pin4821", since no word holds that by chance."""
    if private.isdigit() and len(private) > 3:
        return rf"(?<!\d){private}(?!\d)"
    return rf"(?<![^\W_])(?<!\d[.,](?=\d)){re.escape(private)}(?![^\W_])(?!(?<=\d)[.,]\d)"


def is_named_like_secret(variable: str) -> bool:
    return bool(_SECRET_VARIABLE.search(variable))


def without_credentials(text: str) -> str:
    """Hides the passwords and tokens of the URIs in the text."""
    if "://" not in text:
        return text
    for pattern in _IN_URIS:
        text = pattern.sub(rf"\g<1>{HIDDEN}", text)
    return text


def redacted(message: str) -> str:
    """Hides private texts, the values of environment variables that are named like secrets, and credentials in URIs."""
    message = without_private_texts(message)
    for name, value in os.environ.copy().items():
        if len(value) >= _SHORTEST_SECRET and is_named_like_secret(name):
            message = message.replace(value, HIDDEN)
    return without_credentials(message)
