"""Keeps credentials out of all that is printed, stored or sent to MLflow."""

import os
import re

_VARIABLES = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "PGPASSWORD")
_SHORTEST = 6  # replacing a shorter one everywhere would garble the text

known: set[str] = set()  # those that came from a profile or a role, not from the environment


def redact(text: str) -> str:
    for secret in (*known, *(os.environ.get(name, "") for name in _VARIABLES)):
        if len(secret) >= _SHORTEST:
            text = text.replace(secret, "***")
    text = re.sub(r"(\w+://)[^/\s]*@", r"\1", text)
    return re.sub(r"(?i)\b(password|token|secret|signature|credential)=[^&\s]+", r"\1=***", text)


def holds_password(text: str) -> bool:
    return re.search(r"(?i)\w+://[^/\s:]*:[^/\s]+@|\b(password|token|secret)=", text) is not None
