"""Keeping credentials out of what raylearn prints and stores."""

import os
import re

HIDDEN = "***"
_NOT_A_SECRET = r"(?!\$\{env:\w+\}(?:[@&\s]|$))"
_SECRET_PARAMETERS = r"[\w-]*(?:token|signature|secret|password|credential|(?:api|access|account)[_-]?key)|key|sig|pwd"
_IN_URIS = [
    # A password may itself hold an @ or a slash, so it reaches to the last @. A port is none.
    re.compile(rf"(://(?:\$\{{env:|[^\s/:])*(?<!\$\{{env):)(?!\d+/){_NOT_A_SECRET}\S+(?=@)"),
    re.compile(rf"(https?://){_NOT_A_SECRET}[^\s/:@]+(?=@[^\s/@]*(?:[\s/]|$))"),
    re.compile(rf"([?&](?:{_SECRET_PARAMETERS})=){_NOT_A_SECRET}[^\s&'\"]+", re.I),
]
_SECRET_VARIABLE = re.compile(r"(TOKEN|SECRET|PASSWORD|PASSWD|KEY)$", re.I)
_SHORTEST_SECRET = 8  # a shorter value would also match ordinary words


def is_named_like_secret(variable: str) -> bool:
    return bool(_SECRET_VARIABLE.search(variable))


def without_credentials(text: str) -> str:
    """With the passwords and tokens of the URIs in it hidden."""
    for pattern in _IN_URIS if "://" in text else ():
        text = pattern.sub(rf"\g<1>{HIDDEN}", text)
    return text


def redacted(message: str) -> str:
    """Also without the values of environment variables that are named like secrets, which an env's error may quote."""
    for name, value in os.environ.copy().items():
        if len(value) >= _SHORTEST_SECRET and is_named_like_secret(name):
            message = message.replace(value, HIDDEN)
    return without_credentials(message)
