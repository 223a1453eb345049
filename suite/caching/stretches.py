"""A stretch of fixed steps: what it read of the Dataset, and the state of the calls in which it ended."""

from typing import Any, NamedTuple

from suite.caching import fingerprints, parts
from suite.caching.compiling import program_of
from suite.caching.fingerprints import Fingerprint, Fingerprints, Obstacle
from suite.caching.frames import FRESH, KEY, Frame, Made, Part
from suite.caching.parts import MISSING, Path
from suite.caching.program import COMPOSE, RESULT, Kind
from suite.caching.snapshots import Packed, Snapshot

_HOME = ("start", "$function")

Guard = tuple[Path, bool]  # a part, and whether all of it counts or only its outline


class Unstorable(Exception):
    def __init__(self, maker: Made | None, reason: str) -> None:
        self.maker, self.reason = maker, reason


class Description(NamedTuple):
    """The small part of an entry. Its values follow in the order of `variables`."""

    guards: dict[Guard, str]
    frames: list[tuple[Any, int]]  # each one's function, as a part, and position
    variables: list[tuple[int, str]]  # the frame's number, and the name
    held: list[tuple[int, str, Any]]  # variables that hold a part, or None where they were deleted
    failures: tuple[Guard, ...]  # those for which earlier versions of this entry were replaced


class Start:
    """A place at which a stretch may begin. Paths lead from the parts that the variables hold here."""

    def __init__(self, frames: list[Frame], known: Fingerprints) -> None:
        frame = frames[-1]
        self.frames, self.depth, self.step, self.known = frames, len(frames), frame.step.name, known
        self._roots: dict[Path, Any] = {(_HOME,): frame.function}
        frame.home = Part(frame.home.trail, (_HOME,))
        place, keys = [self.step, frame.home.trail], []
        for name in frame.step.live:
            origin = frame.origins.get(name)
            if origin is None:
                place.append(f"{name} is unbound")
            elif origin is KEY:
                place.append(f"{name} is a key")
                keys.append(frame.get(name))
            elif type(origin) is Part:
                path = (("start", name),)
                frame.origins[name] = Part(origin.trail, path, origin.is_in_library)
                self._roots[path] = frame.get(name)
                place += name, origin.trail
        self._place = repr(place)
        self.key = self.key_for(keys)
        self._found: dict[Path, Any] = {}

    def key_for(self, keys: list[Any]) -> bytes:
        """Of the entry for a stretch that begins here, with these plain values in its variables."""
        return fingerprints.digest_of(f"{self._place}{list(map(fingerprints.of_plain, keys))}".encode())

    def first_failing(self, guards: dict[Guard, str], afresh: bool = False) -> Guard | None:
        self._found = dict(self._roots)
        for guard, expected in guards.items():
            try:
                if self.reading(self._find(guard[0]), guard[1], afresh)[0] != expected:
                    return guard
            except Exception:  # a path leads anywhere once the Dataset has changed
                return guard
        return None

    def reading(self, value: Any, is_whole: bool, afresh: bool = False) -> tuple[str, Fingerprint | None]:
        if not is_whole or parts.is_plain(value):
            return fingerprints.outline_of(value), None
        fingerprint = self.known.of(value, afresh)
        return fingerprint.digest, fingerprint

    def replay(self, packed: Packed) -> bool:
        """Brings the calls to where the stretch ended."""
        held = self.held_parts(packed.description)
        if held is not None:
            self.frames += self.frames_after(packed.description, packed.values(), held)[1:]
        return held is not None

    def held_parts(self, description: Description) -> list[Any] | None:
        """What its variables hold of the Dataset. Its guards must hold. None if a part is gone even so."""
        held = [part and self._find(part[1]) for _, _, part in description.held]
        return None if parts.Absent in map(type, held) else held

    def function_of(self, home: Any) -> Any:
        """A Compose has none."""
        return self._find(home[1]) if home else None

    def frames_after(self, description: Description, values: list[Any], held: list[Any]) -> list[Frame]:
        """From the one in which the stretch began."""
        frames = [self.frames[self.depth - 1]]
        for home, _ in description.frames[1:]:
            function = self.function_of(home)
            program = program_of(function) if function else COMPOSE
            assert program
            frames.append(Frame(program, function, Part(*home) if home else Part("", ())))
        for frame, (_, position) in zip(frames, description.frames, strict=True):
            frame.position = position
        for (number, name), value in zip(description.variables, values, strict=True):
            frames[number].set(name, value, KEY if parts.is_plain(value) else FRESH)
        for (number, name, part), value in zip(description.held, held, strict=True):
            if part:
                frames[number].set(name, value, Part(*part))
            else:
                frames[number].unbind(name)
        return frames

    def _find(self, path: Path) -> Any:
        value = self._found.get(path, MISSING)
        if value is MISSING and len(path) > 1:
            value = self._found[path] = parts.follow(self._find(path[:-1]), path[-1])
        return value


class Recording:
    def __init__(self, start: Start, failures: tuple[Guard, ...] = (), expected: Packed | None = None) -> None:
        self.start, self.failures, self.expected = start, failures, expected
        self.guards: dict[Guard, str] = {}
        self.readers: dict[Guard, list[Made]] = {}
        self.assigned: set[str] = set()  # in the frame where it began
        self.unfilled: set[Made] = set()  # as by `np.empty`, and not used since
        self.steps: list[str] = []
        self.seconds = 0.0
        self.costliest = 0.0, ("", 0)
        self._read: list[Fingerprint] = []

    def guard(self, part: Part, value: Any, is_whole: bool, reader: Made) -> None:
        """Raises an Obstacle if a step that reads it cannot be fixed."""
        if is_whole and part.is_in_library and fingerprints.name_in_library(value):
            return
        guard = part.path, is_whole
        if guard not in self.guards:
            self.guards[guard], fingerprint = self.start.reading(value, is_whole)
            self._read += [fingerprint] if fingerprint else []
        self.readers.setdefault(guard, []).append(reader)

    def took(self, seconds: float, place: tuple[str, int]) -> None:
        self.seconds += seconds
        self.costliest = max(self.costliest, (seconds, place))

    def pack(self) -> list[Any]:
        """The live variables. Those that were made first go first, so that a later one is blamed for a conflict."""
        frames = self.start.frames[self.start.depth - 1 :]
        made = []
        held: list[tuple[int, str, Any]] = []
        for number, frame in enumerate(frames):
            for name in frame.step.live if frame is frames[-1] else sorted(_live_during_call(frame)):
                origin = frame.origins.get(name)
                if number == 0 and name not in self.assigned:
                    continue
                if type(origin) is Part:
                    held.append((number, name, tuple(origin)))
                elif origin is not None:
                    made.append((number, name, origin if type(origin) is Made else None))
                elif number == 0:
                    held.append((number, name, None))
        made.sort(key=lambda variable: variable[2].order if variable[2] else 0)
        for_compose = (len(frames) - 1, RESULT) if frames[-1].step.kind is Kind.APPLY else None
        made.sort(key=lambda variable: variable[:2] == for_compose)
        names = {name for frame in self.start.frames if frame.program.code for name in frame.program.code.co_names}
        snapshot = Snapshot(self._read, names)
        for number, name, maker in made:
            if maker in self.unfilled:
                raise Unstorable(maker, "gives memory that is not filled yet")
            try:
                snapshot.add(frames[number].get(name), (number, name) == for_compose)
            except Obstacle as obstacle:
                raise Unstorable(maker, str(obstacle)) from None
        self.seconds += snapshot.decoding_seconds
        places = [(tuple(frame.home) if frame.function else None, frame.position) for frame in frames]
        return snapshot.pack(Description(self.guards, places, [each[:2] for each in made], held, self.failures))


def _live_during_call(frame: Frame) -> set[str]:
    """What is read after the call that this frame is waiting for has returned or raised."""
    steps, step = frame.program.steps, frame.step
    live = set(steps[frame.position + 1].live) - {step.target} | frame.program.captured
    return live.union(steps[step.on_error.position].live) if step.on_error else live
