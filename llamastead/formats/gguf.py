"""A GGUF file's header, read from as few bytes as can be, in bounded time and memory."""

import hashlib
import math
import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from llamastead.data.tables import table

MAX_HEADER = 64 * 2**20  # a vocabulary of 250,000 tokens takes 11 MB
MAX_KEYS = 100_000
MAX_TENSORS = 100_000
MAX_NESTING = 8
MAX_LAYERS = 4096  # an array of numbers up to this long is kept, since it may be one for each

Value = int | float | bool | str
Fetch = Callable[[int, int], bytes]  # the bytes from one offset up to another
# The lengths of vocabularies, by how they begin. A repository's quants all have the same one.
Seen = dict[bytes, int]

_STRING, _ARRAY = 8, 9
_NUMBERS = {
    kind: struct.Struct(f"<{code}")
    for kind, code in zip((*range(8), 10, 11, 12), "BbHhIif?Qqd", strict=True)
}
_U32, _U64 = _NUMBERS[4], _NUMBERS[10]
_LONGEST_TEXT = 1024  # of a name or a value that we keep
_MOST_KEPT = 2**20  # numbers in arrays
_SAMPLE = 4096
_CHUNK = 2**23


class NotGguf(ValueError):
    pass


class Truncated(NotGguf):
    """More of the file would tell."""


@dataclass(frozen=True)
class Header:
    values: dict[str, Value | list[Value]]  # of a long array, its length under "KEY.length"
    tensors: dict[str, int]  # in bytes
    length: int


def metadata(head: bytes) -> Iterator[tuple[str, Value]]:
    """Each key in order, less the arrays. Stop early, and a short `head` is enough."""
    reader = _Reader(lambda start, end: head[start:end], len(head), {})
    _, keys = reader.preamble()
    for key, value in reader.entries(keys):
        if not isinstance(value, list) and not key.endswith(".length"):
            yield key, value


def read_header(fetch: Fetch, size: int, seen: Seen | None = None) -> Header:
    """Fetches at most twice its bytes, and far fewer where its vocabulary has been `seen`."""
    seen = {} if seen is None else seen
    if seen:
        try:
            return _read(_Reader(fetch, size, seen), size)
        except NotGguf:
            seen.clear()  # it began alike, and went on otherwise
    return _read(_Reader(fetch, size, seen), size)


def _read(reader: "_Reader", size: int) -> Header:
    count, keys = reader.preamble()
    reader.tail = count * 32
    values = dict(reader.entries(keys))
    rows = []
    for left in range(count, 0, -1):
        reader.tail = (left - 1) * 32
        name, rank = reader.string(), reader.number(_U32)
        if rank > 4:
            raise NotGguf(f"one of its tensors declares {rank} dimensions")
        elements = math.prod(reader.number(_U64) for _ in range(rank))
        rows.append((name, elements, reader.number(_U32), reader.number(_U64)))

    alignment = values.get("general.alignment", 32)
    if not isinstance(alignment, int) or not 0 < alignment <= 2**20:
        raise NotGguf("its header has an invalid alignment")
    space = size - -(-reader.at // alignment) * alignment
    rows.sort(key=lambda row: row[3])
    tensors = {}
    for (name, elements, kind, offset), end in zip(
        rows, [*(row[3] for row in rows[1:]), space], strict=False
    ):
        _, block, taken = table("memory")["types"].get(kind, (None, 0, 0))
        # A fork's own type takes what lies between it and the next.
        tensors[name] = elements * taken // block if block else max(end - offset, 0)
        if offset + tensors[name] > space:
            raise Truncated(f"it ends inside its tensor {name[:60]}")
    return Header(values, tensors, reader.at)


class _Reader:
    def __init__(self, fetch: Fetch, size: int, seen: Seen) -> None:
        self._fetch, self._size, self._seen = fetch, size, seen
        self._data, self._start = b"", 0  # the bytes at hand, and where they begin
        self._jumped = self._kept = 0
        self.at = 0
        self.tail = 0  # the least that the header is known to have after what is being read

    def preamble(self) -> tuple[int, int]:
        """The counts of tensors and of keys."""
        self._have(min(self._size, 24))
        if self._data[:4] != b"GGUF"[: self._size]:
            raise NotGguf("it is not a GGUF file")
        self._take(4)
        if (version := self.number(_U32)) not in (2, 3):
            raise NotGguf(f"it has GGUF version {version}, and only versions 2 and 3 are supported")
        tensors, keys = self.number(_U64), self.number(_U64)
        if keys > MAX_KEYS or tensors > MAX_TENSORS:
            raise NotGguf(f"its header declares over {MAX_KEYS} keys or {MAX_TENSORS} tensors")
        return tensors, keys

    def entries(self, keys: int) -> Iterator[tuple[str, Value | list[Value]]]:
        for _ in range(keys):
            key, kind = self.string(), self.number(_U32)
            if kind != _ARRAY:
                yield key, self._plain(kind)
                continue
            inner, count = self.number(_U32), self.number(_U64)
            if inner in _NUMBERS and count <= min(MAX_LAYERS, _MOST_KEPT - self._kept):
                self._kept += count
                yield key, [self.number(_NUMBERS[inner]) for _ in range(count)]
            else:
                self._pass_array(inner, count, MAX_NESTING)
                yield f"{key}.length", count

    def number(self, form: struct.Struct) -> int:
        at = self._take(form.size)
        found: int = form.unpack_from(self._data, at)[0]
        return found

    def string(self) -> str:
        length = self.number(_U64)
        kept = min(length, _LONGEST_TEXT)
        self._check(length)
        at = self._take(kept)
        text = self._data[at : at + kept].decode(errors="replace")
        self.at += length - kept
        return text

    def _plain(self, kind: int) -> Value:
        if kind not in (*_NUMBERS, _STRING):
            raise NotGguf("its header has an unknown type")
        return self.string() if kind == _STRING else self.number(_NUMBERS[kind])

    def _pass_array(self, kind: int, count: int, depth: int) -> None:
        if kind not in (*_NUMBERS, _STRING, _ARRAY) or not depth:
            raise NotGguf("its header has an unknown type, or arrays nested too deep")
        self._check(count * (_NUMBERS[kind].size if kind in _NUMBERS else _U64.size))
        if kind in _NUMBERS:
            self._jump(count * _NUMBERS[kind].size)
        elif kind == _STRING:
            self._pass_strings(count)
        else:
            self._kept += count
            if self._kept > _MOST_KEPT // 8:
                raise NotGguf("its header declares too many arrays")
            for _ in range(count):
                self._pass_array(self.number(_U32), self.number(_U64), depth - 1)

    def _pass_strings(self, count: int) -> None:
        began, mark = self.at, b""
        if count * _U64.size >= _SAMPLE:
            self._have(_SAMPLE)
            sample = self._data[began - self._start : began - self._start + _SAMPLE]
            mark = hashlib.sha256(_U64.pack(count) + sample).digest()
            if mark in self._seen:
                return self._jump(self._seen[mark])
        unpack = _U64.unpack_from
        while count:
            self._have(_U64.size, count * _U64.size)
            data, at, last = self._data, self.at - self._start, len(self._data) - _U64.size
            while count and at <= last:
                at += _U64.size + unpack(data, at)[0]
                count -= 1
            self.at = self._start + at
        self._check(0)
        if mark:
            self._seen[mark] = self.at - began
        return None

    def _jump(self, count: int) -> None:
        self._check(count)
        self._jumped += max(0, self.at + count - max(self.at, self._start + len(self._data)))
        self.at += count

    def _check(self, count: int) -> None:
        if self.at + count > MAX_HEADER:
            raise NotGguf(f"its header declares a size of over {MAX_HEADER // 2**20} MiB")
        if self.at + count > self._size:
            raise Truncated("it ends inside its header")

    def _have(self, count: int, known: int = 0) -> None:
        """Has the next `count` bytes at hand. `known` of them are sure to be the header's."""
        self._check(count)
        end = self._start + len(self._data)
        if self.at + count <= end:
            return
        least = self.at + max(count, known) + self.tail
        wanted = min(2 * least - self._jumped, self.at + _CHUNK, self._size)
        kept = self._data[self.at - self._start :]
        self._data, self._start = kept + self._fetch(self.at + len(kept), wanted), self.at
        if len(self._data) < count:
            raise Truncated("it ends inside its header")

    def _take(self, count: int) -> int:
        """Where in the bytes at hand the next `count` are."""
        self._have(count)
        self.at += count
        return self.at - count - self._start
