"""TensorBoard's event records, for scalars and histograms.

Importing a library's writer takes 26 to 53 ms and 3 to 5 MB, a seventh of the shortest run, and
none can cut a file back.
"""

from __future__ import annotations

import functools
import math
import struct
import time
from collections.abc import Mapping
from itertools import accumulate

import google_crc32c
import numpy as np
from numpy.typing import ArrayLike

_FLOAT = struct.Struct("<f")
_STEP_KEY = b"\x10"
_AFTER_WALL_TIME = 9  # an event opens with a one-byte key and a double


def file_header() -> bytes:
    return _record(0, _field(3, b"brain.Event:2"))


def restart_record(step: int) -> bytes:
    """Tells a reader to forget what it has read from `step` on."""
    # TensorBoard takes the first start that it meets for the run's own, and forgets nothing.
    return 2 * _record(step, _field(7, b"\x08\x01"))


def scalar_record(step: int, scalars: Mapping[str, float], when: float | None = None) -> bytes:
    empty, places = _scalar_form(tuple(scalars))
    body = bytearray(empty)
    for place, number in zip(places, scalars.values(), strict=True):
        try:
            _FLOAT.pack_into(body, place, number)
        except OverflowError:
            _FLOAT.pack_into(body, place, number * math.inf)
    return _record(step, bytes(body), when)


@functools.lru_cache(256)
def _scalar_form(tags: tuple[str, ...]) -> tuple[bytes, list[int]]:
    """An event's body with a zero for each tag, and where those lie."""
    values = [_field(1, _field(1, tag.encode()) + b"\x15" + bytes(4)) for tag in tags]
    body = _field(5, b"".join(values))
    start = len(body) - sum(map(len, values))
    return body, [start + end - 4 for end in accumulate(map(len, values))]


def histogram_record(step: int, tag: str, values: ArrayLike, bins: ArrayLike) -> bytes:
    data = np.asarray(values, "<f8").ravel()
    counts, edges = np.histogram(data, bins)
    totals = (data.min(), data.max(), data.size, data.sum(), data @ data)
    histogram = b"".join(
        struct.pack("<Bd", number << 3 | 1, total) for number, total in enumerate(totals, 1)
    )
    histogram += _field(6, edges[1:].astype("<f8").tobytes())
    histogram += _field(7, counts.astype("<f8").tobytes())
    return _record(step, _field(5, _field(1, _field(1, tag.encode()) + _field(5, histogram))))


def records_up_to(content: bytes, step: int) -> bytes:
    """Return the whole records at the start of `content` whose step is at most `step`."""
    end = 0
    while content[end + 8 : end + 12] == _checksum(content[end : end + 8]):
        start = end + 12
        stop = start + int.from_bytes(content[end : end + 8], "little")
        if stop + 4 > len(content) or _step_of(content[start:stop]) > step:
            break
        end = stop + 4
    return content[:end]


def _record(step: int, body: bytes, when: float | None = None) -> bytes:
    event = b"\x09" + struct.pack("<d", when or time.time()) + _STEP_KEY + _varint(step) + body
    length = struct.pack("<Q", len(event))
    return length + _checksum(length) + event + _checksum(event)


def _step_of(event: bytes) -> int:
    step = 0
    for index, byte in enumerate(event[_AFTER_WALL_TIME + len(_STEP_KEY) :]):
        step |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            break
    return step


def _field(number: int, payload: bytes) -> bytes:
    return bytes([number << 3 | 2]) + _varint(len(payload)) + payload


def _varint(value: int) -> bytes:
    encoded = bytearray()
    while value >= 0x80:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*encoded, value])


def _checksum(data: bytes) -> bytes:
    """TensorFlow's masked CRC-32C."""
    crc = google_crc32c.value(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)
