"""One hooked call, as an entry of the catalog sees it."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from suite.caching import keys

RunSteps = Callable[[Sequence[Any], Any], Any]


@dataclass
class Call:
    real: Callable[..., Any]
    file: str | None  # the name of the first argument, if that may be a file
    remember: Callable[[object, Callable[[], Any]], Any]  # gives what the function gives, or gave for equal inputs
    run_steps: RunSteps  # for what is left of a torchvision Compose

    def by_arguments(self, /, *args: Any, **kwargs: Any) -> Any:
        source = (args[0] if args else kwargs.get(self.file)) if self.file else None
        if not (isinstance(source, (str, os.PathLike)) or type(source) in keys.OPEN_FILES):
            return self.remember((args, kwargs), lambda: self.real(*args, **kwargs))
        others = args[1:], {name: value for name, value in kwargs.items() if name != self.file}
        if type(source) not in keys.OPEN_FILES:
            return self.remember((keys.File(source), others), lambda: self.real(*args, **kwargs))
        return self.reading(source, others, lambda: self.real(*args, **kwargs))

    def reading(self, file: Any, others: object, read: Callable[[], Any]) -> Any:
        """Remembers a call that reads an open file, and leaves the file's position where the call would."""
        if type(file) not in keys.OPEN_FILES or file.closed or not file.seekable():
            return read()
        result, end = self.remember((keys.File(file), file.tell(), others), lambda: (read(), file.tell()))
        file.seek(end)
        return result
