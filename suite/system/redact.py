"""Keeps credentials out of all that is printed, stored or sent to MLflow."""

import ast
import os
import re
from collections.abc import Iterable
from dataclasses import replace

from suite.values.options import Options

MASK = "***"

_VARIABLES = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "PGPASSWORD")
SHORTEST = 6  # replacing a shorter one everywhere would garble the text
_SECRET_NAME = re.compile(
    r"(password|passwd|passphrase|secret|token|credentials?|signature|authorization|cookie|webhook(_url)?"
    r"|(api|access|secret|private|account|license|auth|wandb|encryption)_?key(_id)?|(^|_)(pwd|pw|pat|creds))$"
)
# These as often name a column or a mode, as in key='train', so their value decides.
_DOUBTFUL_NAME = re.compile(r"(^|_)(key|pass|auth|sig)$")
_PLAIN_WORDS = re.compile(r"[a-z]{0,12}([_/.][a-z]{1,12})*(_?\d{1,2})?|\d{0,4}(\.\d+)?")
_PLAIN_SETTING = re.compile(r"[a-z]{0,10}|[A-Z]{0,10}|True|False|[-\d.,:]{0,10}")
_OF_A_LIBRARY = re.compile(r"(PY)?TORCH|_?(CUDA|CUBLAS|NCCL|GLOO|MASTER|OMP|KMP|MKL|PL|ACCELERATE|MLFLOW|TF|QT|LD)_")
_TOKENIZER_SYMBOL = re.compile(
    r"(^|_)(pad|eos|bos|unk|sep|cls|mask|class|start|end|special|per|placeholder|initializer)_token$"
)
_SWITCH_VALUES = ("true", "false", "none", "null", "")
_USER_IN_URL = re.compile(r"\b(\w+://)[^/\s]*@")
_PASSWORD_IN_URL = re.compile(r"\b\w+://[^/\s:]*:([^/\s]+)@")
# NAME=VALUE or "NAME": "VALUE", as in a URL, a call or JSON.
_NAMED = re.compile(r"""(?<![\w.-])([\w.-]+)(?:\s?=\s?|["']\s?:\s?|:\s?(?=["']))""")
_VALUE = re.compile(r""""([^"]*)"|'([^']*)'|([^&\s]+)""")
_OPTION = re.compile(r"""(?<!\S)(--?[\w.-]+) +(?!--)""")
# The published prefixes of Hugging Face, GitHub, GitLab, OpenAI, W&B, Slack and AWS; and HTTP's header.
_WELL_KNOWN = re.compile(
    r"\b(?:hf_[A-Za-z0-9]{30,}|(?:gh[pousr]_|github_pat_|glpat-|sk-|wandb_v1_|xox[abp]-)[\w-]{20,}|A[KS]IA[A-Z0-9]{16})"
    r"|(?<=Bearer )[\w.~+/=-]{6,}|(?<=hooks\.slack\.com/services/)[\w/]+"
)

known: set[str] = set()  # from a command or from --data, or from a profile or a role


def redact(text: str) -> str:
    """Mask the secrets in any text, such as what a script has printed."""
    secrets = {*known, *(os.environ.get(name, "") for name in _VARIABLES)}
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= SHORTEST:
            text = text.replace(secret, MASK)
    text = _USER_IN_URL.sub(r"\1", text)
    return _masked(text, _spans(text))


def command(words: list[str]) -> list[str]:
    """Mask the secrets in a command, so that it may be stored."""
    hidden = _values_of_options(words)
    return [MASK if position in hidden else _argument(word) for position, word in enumerate(words)]


def learn(words: Iterable[str]) -> None:
    """From now on, `redact` knows the secrets among these words wherever they turn up."""
    known.update(secrets_in(list(words)))


def has_lost_secrets(words: list[str]) -> bool:
    """Tell whether this is a stored command with masked secrets, which cannot be run as it is."""
    return MASK in secrets_in(words)


def secrets_in(words: list[str]) -> list[str]:
    secrets = [words[position] for position in _values_of_options(words)]
    for word in words:
        secrets += [word[start:end] for start, end in _spans_in_argument(word)] + _PASSWORD_IN_URL.findall(word)
    return secrets


def holds_password(text: str) -> bool:
    return bool(_PASSWORD_IN_URL.search(text) or _spans(text))


def is_secret(name: str, value: str) -> bool:
    """Judge by the name, however it is spelt: --api-key, WANDB_API_KEY, db.password or authToken."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[-.]+", "_", name).lower()
    if value.lower() in _SWITCH_VALUES or _TOKENIZER_SYMBOL.search(words):
        return False
    return bool(_SECRET_NAME.search(words) or (_DOUBTFUL_NAME.search(words) and not _PLAIN_WORDS.fullmatch(value)))


def is_harmless(name: str, value: str) -> bool:
    """Tell whether a variable is known to be no secret: a short word, a small number, a path or a library's setting."""
    is_path = value.startswith(os.sep) and os.path.isdir(os.sep.join(value.split(os.sep)[:2]))
    is_plain = is_path or os.path.exists(value) or _PLAIN_SETTING.fullmatch(value) or _OF_A_LIBRARY.match(name)
    return bool(is_plain) and not secrets_in([f"{name}={value}"])


def _values_of_options(words: list[str]) -> set[int]:
    """Find the positions of the words that follow an option such as --password."""
    return {
        position
        for position, (option, value) in enumerate(zip(words, words[1:], strict=False), 1)
        if re.fullmatch(r"--?[\w.-]+", option) and not value.startswith("--") and is_secret(option, value)
    }


def _argument(word: str) -> str:
    return _PASSWORD_IN_URL.sub(_without_password, _masked(word, _spans_in_argument(word)))


def _without_password(url: re.Match[str]) -> str:
    return url.string[url.start() : url.start(1)] + f"{MASK}@"


def _spans_in_argument(word: str) -> list[tuple[int, int]]:
    """Find the secrets in one word of a command. In NAME=VALUE the value is all the rest, whatever it holds."""
    name, _, value = word.partition("=")
    if re.fullmatch(r"[+\w.-]+", name) and is_secret(name.lstrip("+"), value):
        return [(len(name) + 1, len(word)), *_spans(word)]
    token_as_user = [url.span(1) for url in re.finditer(r"https?://([^/\s:@]+)@", word)]
    return _spans(word) + token_as_user


def _spans(text: str) -> list[tuple[int, int]]:
    spans = [match.span() for match in _WELL_KNOWN.finditer(text)]
    for named in (*_NAMED.finditer(text), *_OPTION.finditer(text)):
        value = _VALUE.match(text, named.end())
        if value and value.lastindex and is_secret(named[1], value[value.lastindex].rstrip(",)")):
            spans.append(value.span(value.lastindex))
    return spans


def _masked(text: str, spans: list[tuple[int, int]]) -> str:
    parts, position = [], 0
    for start, end in sorted(spans):
        if start >= position:
            parts += [text[position:start], MASK]
        position = max(position, end)
    return "".join(parts) + text[position:]


def masked(call: ast.Call, parameters: list[str]) -> tuple[str, list[str]]:
    """Return a call's masked arguments in their brackets, and the secrets that were in them.

    `parameters` names the positional arguments.
    """
    secrets: list[str] = []
    for position, value in enumerate(call.args):
        _mask(value, parameters[position] if position < len(parameters) else "", secrets)
    for keyword in call.keywords:
        _mask(keyword.value, keyword.arg or "", secrets)
    return ast.unparse(call).removeprefix(ast.unparse(call.func)), secrets


def _mask(node: ast.expr, name: str, secrets: list[str]) -> None:
    """Mask the secrets in a literal. All that lies inside the value of a secret name is secret too."""
    match node:
        case ast.Constant(str() | bytes() as value):
            text = value if isinstance(value, str) else value.decode(errors="replace")
            if is_secret(name, text):
                node.value = MASK
                secrets.append(text)
            elif inside := secrets_in([text]):
                node.value = command([text])[0]
                secrets += inside
        case ast.Dict(keys, values):
            for key, member in zip(keys, values, strict=True):
                is_inside_one = is_secret(name, MASK)
                _mask(member, name if is_inside_one else str(getattr(key, "value", "")), secrets)
        case ast.List(members) | ast.Tuple(members) | ast.Set(members):
            for member in members:
                _mask(member, name, secrets)


def without_secrets(options: Options) -> Options:
    """Return the options as journals, results and MLflow get them."""
    storage = options.study_storage and redact(options.study_storage)
    return replace(options, study_storage=storage, script=command(options.script))
