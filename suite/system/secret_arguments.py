"""Takes the secrets out of the arguments in a reference such as `rows.py:Rows(token='...')`."""

import ast
from contextlib import suppress
from pathlib import Path

from suite.system import redact


def masked(call: ast.Call, file: Path | None, name: str) -> tuple[str, list[str]]:
    """The arguments in their brackets, and the secrets that were in them. `file` defines what is called."""
    secrets: list[str] = []
    parameters = _parameters(file, name) if call.args and file else []
    for position, value in enumerate(call.args):
        _mask(value, parameters[position] if position < len(parameters) else "", secrets)
    for keyword in call.keywords:
        _mask(keyword.value, keyword.arg or "", secrets)
    return ast.unparse(call).removeprefix(ast.unparse(call.func)), secrets


def _mask(node: ast.expr, name: str, secrets: list[str]) -> None:
    """All that lies inside the value of a secret name is secret too."""
    match node:
        case ast.Constant(str() | bytes() as value):
            text = value if isinstance(value, str) else value.decode(errors="replace")
            if redact.is_secret(name, text):
                node.value = redact.MASK
                secrets.append(text)
            elif inside := redact.secrets_in([text]):
                node.value = redact.command([text])[0]
                secrets += inside
        case ast.Dict(keys, values):
            for key, member in zip(keys, values, strict=True):
                is_inside_one = redact.is_secret(name, redact.MASK)
                _mask(member, name if is_inside_one else str(getattr(key, "value", "")), secrets)
        case ast.List(members) | ast.Tuple(members) | ast.Set(members):
            for member in members:
                _mask(member, name, secrets)


def _parameters(file: Path, name: str) -> list[str]:
    """Read from its source, since the suite's own process never imports the user's code."""
    with suppress(OSError, SyntaxError, ValueError):
        for definition in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(definition, (ast.FunctionDef, ast.ClassDef)) and definition.name == name.rpartition(".")[2]:
                return [parameter for parameter in _parameters_of(definition) if parameter not in ("self", "cls")]
    return []


def _parameters_of(definition: ast.FunctionDef | ast.ClassDef) -> list[str]:
    if isinstance(definition, ast.FunctionDef):
        return [argument.arg for argument in (*definition.args.posonlyargs, *definition.args.args)]
    for member in definition.body:
        if isinstance(member, ast.FunctionDef) and member.name == "__init__":
            return _parameters_of(member)
    return [ast.unparse(field.target) for field in definition.body if isinstance(field, ast.AnnAssign)]  # a dataclass
