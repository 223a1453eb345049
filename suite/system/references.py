"""Names the user's code so that another process can resolve it: as `module:name`, `file.py:name` or a pickle."""

import ast
import hashlib
import importlib
import importlib.util
import inspect
import io
import os
import re
import sys
from collections.abc import Mapping
from functools import reduce
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle

from suite.system import cache, redact, source, stored_objects, study_folder
from suite.values.errors import InputError, unknown

PICKLED = "pickle:"
_REFERENCE = re.compile(r"(?P<home>.+?\.py|[^\W\d][\w.]*):(?P<name>[^\W\d][\w.]*)(?P<arguments>\(.*\))?", re.DOTALL)

# A reference that `name` has masked -> as it was given. Trials are sent this; it is never stored.
with_secrets: dict[str, str] = {}


def is_reference(text: str) -> bool:
    return text.startswith(PICKLED) or (_REFERENCE.fullmatch(text) is not None and not os.path.exists(text))


def _parts(reference: str) -> tuple[str, str, str]:
    """Split a reference into its file or module, the name in that, and any arguments in their brackets."""
    match = _REFERENCE.fullmatch(reference)
    if match is None:
        raise InputError(
            f"Cannot read '{redact.redact(reference)}'. Write file.py:name, module:name or file.py:name(size=3)."
        )
    return match["home"], match["name"], match["arguments"] or ""


def _arguments(text: str) -> tuple[list[object], dict[str, object]]:
    """Read arguments that are all literals, so that nothing in them is run."""
    try:
        call = ast.parse(f"call{text}", mode="eval").body
        assert isinstance(call, ast.Call) and isinstance(call.func, ast.Name)
        keywords = {str(keyword.arg): ast.literal_eval(keyword.value) for keyword in call.keywords}
        return list(map(ast.literal_eval, call.args)), keywords
    except (SyntaxError, ValueError, AssertionError):
        raise InputError(
            f"Cannot read the arguments {redact.redact(text)}. "
            "Give plain values, with text in quotes, as in (root='data', size=3)."
        ) from None


def name(thing: object) -> str:
    """Make a reference that works from any folder, and holds no secret.

    An object with no importable name is pickled.
    """
    if not isinstance(thing, str):
        return pickled(thing, {})
    if thing.startswith(PICKLED):
        if not os.path.exists(thing.removeprefix(PICKLED)):
            raise InputError(
                "The object that this study was given is no longer stored: the cache was cleared, or it held a "
                "script's secret. Pass the object again, or tune the script again."
            )
        return thing
    home, attribute, arguments = _parts(thing)
    _arguments(arguments or "()")
    if home.endswith(".py"):
        file = Path(home).expanduser().absolute()
        if not file.is_file():
            raise InputError(f"There is no file {file}. Give the path of the file that defines '{attribute}'.")
        return _without_secrets(f"{file}:{attribute}{arguments}")
    _look_in(os.getcwd())
    package = home.partition(".")[0]
    if package not in sys.modules and importlib.util.find_spec(package) is None:
        raise InputError(f"There is no module '{package}'. Install it, or write path/to/file.py:{attribute}.")
    return _without_secrets(thing)


def _without_secrets(reference: str) -> str:
    home, attribute, arguments = _parts(reference)
    if not arguments or reference in with_secrets:
        return reference
    call = ast.parse(f"call{arguments}", mode="eval").body
    assert isinstance(call, ast.Call)
    file = _file_of(home)
    parameters = source.parameters_of(str(file), attribute) if call.args and file else []
    masked_arguments, secrets = redact.masked(call, parameters)
    if not secrets:
        return reference
    masked = f"{home}:{attribute}{masked_arguments}"
    if redact.MASK in secrets:
        raise InputError(
            f"The secret in {masked} was not stored. Give that argument again, with the secret in place of "
            f"{redact.MASK}: on the command line beside --resume, or to suite.load."
        )
    redact.known.update(secrets)
    with_secrets[masked] = reference
    return masked


def pickled(thing: object, variables: Mapping[str, str]) -> str:
    """Store an object, with the environment `variables` that a trial would not inherit, and return its name."""
    try:
        stored_objects.write(thing, content := io.BytesIO(), variables)
    except Exception as error:
        raise InputError(
            f"This {type(thing).__name__} cannot be sent to a trial process ({error}). "
            "Give a function without arguments that builds it."
        ) from error
    private = study_folder.current()
    holds_a_secret = any(os.fsencode(secret) in content.getvalue() for secret in study_folder.secrets(private))
    folder = private if private and holds_a_secret else cache.folder("objects")
    file = folder / f"{hashlib.sha256(content.getbuffer()).hexdigest()[:16]}.pickle"
    file.touch(0o600)
    file.write_bytes(content.getbuffer())
    return f"{PICKLED}{file}"


def resolve(reference: object) -> Any:
    """Return the object that a reference names. Any other object stands for itself."""
    if not isinstance(reference, str):
        return reference
    reference = name(reference)
    if reference.startswith(PICKLED):
        with open(reference.removeprefix(PICKLED), "rb") as file:
            return stored_objects.read(file)
    home, attribute, arguments = _parts(reference)
    module = _import_file(Path(home)) if home.endswith(".py") else importlib.import_module(home)
    first = attribute.partition(".")[0]
    if not hasattr(module, first):
        raise unknown(f"name in {home}:", first, (key for key in vars(module) if not key.startswith("_")))
    thing: Any = reduce(getattr, attribute.split("."), module)
    if not arguments:
        return thing
    positional, keywords = _arguments(_parts(with_secrets.get(reference, reference))[2])
    try:
        inspect.signature(thing).bind(*positional, **keywords)
    except TypeError as error:
        raise InputError(
            f"{attribute}{arguments} does not fit {attribute}{inspect.signature(thing)}: {error}."
        ) from None
    return thing(*positional, **keywords)


def build(reference: object) -> Any:
    """Return the object that a reference names or, if that is a factory, the one that it makes."""
    thing = resolve(reference)
    return thing() if is_factory(thing) else thing


def is_factory(thing: Any) -> bool:
    """Tell whether `thing` is a class or function to be called, without arguments, for the real object."""
    if not callable(thing):
        return False
    try:
        # A module's __call__ takes anything, so its signature says nothing.
        inspect.signature(thing if inspect.isclass(thing) else getattr(thing, "forward", thing)).bind()
        if inspect.isclass(thing) and inspect.isfunction(thing.__init__):  # a Generic base hides it behind __new__
            inspect.signature(thing.__init__).bind(None)
    except (TypeError, ValueError):
        return False
    return inspect.isclass(thing) or not hasattr(thing, "forward")


def refuse_if_it_needs_arguments(thing: object) -> None:
    if inspect.isclass(thing) or inspect.isroutine(thing):
        raise InputError(
            f"{thing.__name__}{inspect.signature(thing)} needs arguments. "
            f"Give them after its name, as in \"file.py:{thing.__name__}(root='data', size=3)\"."
        )


def version(reference: str) -> str:
    """Return a text that changes whenever the file behind a reference does."""
    if reference.startswith(PICKLED):
        return Path(reference).stem
    file = _file_of(_parts(reference)[0])
    return hashlib.sha256(file.read_bytes()).hexdigest()[:16] if file else ""


def _file_of(home: str) -> Path | None:
    """Find a module's file without importing it."""
    found = None if home.endswith(".py") else importlib.util.find_spec(home.partition(".")[0])
    file = Path(found.origin or "") if found else Path(home)
    if file.name == "__init__.py" and "." in home:
        file = file.parent.joinpath(*home.split(".")[1:]).with_suffix(".py")
    return file if file.is_file() else None


def identity(reference: str) -> str:
    """Return a text that is equal for copies of the same code, wherever they lie."""
    return f"{Path(reference).name} {version(reference)}"


def _look_in(folder: str) -> None:
    if folder not in sys.path:
        sys.path.append(folder)


def _import_file(file: Path) -> ModuleType:
    _look_in(str(file.parent))  # for its own imports, and for workers that are spawned
    module_name = file.stem
    found = importlib.util.find_spec(module_name) if module_name.isidentifier() else None
    if found and found.origin == str(file):
        return importlib.import_module(module_name)
    module_name = f"_user_{hashlib.sha256(bytes(file)).hexdigest()[:8]}"  # another module has its name
    if module_name not in sys.modules:
        spec = importlib.util.spec_from_file_location(module_name, file)
        assert spec and spec.loader
        sys.modules[module_name] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        cloudpickle.register_pickle_by_value(module)
    return sys.modules[module_name]
