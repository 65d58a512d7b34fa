"""The plain values at the start of a GGUF file, read from as few bytes as can be."""

import struct
from collections.abc import Iterator

MAX_HEADER = 64 * 2**20  # a vocabulary of 250,000 tokens takes 11 MB
MAX_KEYS = 100_000
MAX_NESTING = 8

Value = int | float | bool | str

_STRING, _ARRAY = 8, 9
_NUMBERS = {
    kind: struct.Struct(f"<{code}")
    for kind, code in zip((*range(8), 10, 11, 12), "BbHhIif?Qqd", strict=True)
}
_U32, _U64 = _NUMBERS[4], _NUMBERS[10]


class NotGguf(ValueError):
    pass


class Truncated(NotGguf):
    """More of the file would tell."""


def metadata(head: bytes) -> Iterator[tuple[str, Value]]:
    """Each key in order, less the arrays. Stop early, and a short `head` is enough."""
    if head[:4] != b"GGUF"[: len(head)]:
        raise NotGguf("it is no GGUF file")
    reader = _Reader(head, 4)
    if (version := reader.number(_U32)) not in (2, 3):
        raise NotGguf(f"it has GGUF version {version}, and we read 2 and 3")
    reader.number(_U64)  # tensors
    if (keys := reader.number(_U64)) > MAX_KEYS:
        raise NotGguf(f"its header claims over {MAX_KEYS} keys")
    for _ in range(keys):
        key = reader.string()
        if (value := reader.value(reader.number(_U32), MAX_NESTING)) is not None:
            yield key, value


class _Reader:
    def __init__(self, data: bytes, at: int) -> None:
        self._data, self._at = data, at

    def number(self, form: struct.Struct) -> int:
        found: int = form.unpack_from(self._data, self._skip(form.size))[0]
        return found

    def string(self) -> str:
        start = self._skip(self.number(_U64))
        return self._data[start : self._at].decode(errors="replace")

    def value(self, kind: int, depth: int) -> Value | None:
        if kind in _NUMBERS:
            return self.number(_NUMBERS[kind])
        if kind == _STRING:
            return self.string()
        if kind != _ARRAY or not depth:
            raise NotGguf("its header has an unknown type, or arrays nested too deep")
        inner, count = self.number(_U32), self.number(_U64)
        if inner in _NUMBERS:
            self._skip(count * _NUMBERS[inner].size)
            return None
        self._check(count * _U64.size)
        for _ in range(count):
            self.value(inner, depth - 1)
        return None

    def _check(self, count: int) -> None:
        if self._at + count > MAX_HEADER:
            raise NotGguf(f"its header claims over {MAX_HEADER // 2**20} MiB")
        if self._at + count > len(self._data):
            raise Truncated("it ends inside its header")

    def _skip(self, count: int) -> int:
        self._check(count)
        self._at += count
        return self._at - count
