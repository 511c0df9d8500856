"""The shared memory in which workers' results lie.

The daemon gives each trainer a vast sparse file, and a limit on the pages in it. A task gets a
region of the file to itself, so a worker writes without asking anyone for room, and one that is
killed leaves nothing to mend. `Memory` is the trainer's side, and `Files` a worker's.
"""

from __future__ import annotations

import collections
import ctypes
import mmap
import os
import weakref
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from ... import _native
from . import values

REGION_BYTES = 1 << 36
_PAGE, _ALIGNMENT = mmap.PAGESIZE, 64
# A value of this size has pages of its own, and is mapped where a smaller one is copied.
_LARGE_BYTES = 64 << 10
# With more batches than this in the trainer's hands, it gets copies.
_MOST_HELD = 4
_PUNCH_HOLE = 3  # with FALLOC_FL_KEEP_SIZE

_fallocate = ctypes.CDLL(None).fallocate
_fallocate.argtypes = (ctypes.c_int, ctypes.c_int, ctypes.c_int64, ctypes.c_int64)

Bytes = npt.NDArray[np.uint8]


class Address(NamedTuple):
    file: int
    offset: int


class Place(NamedTuple):
    """Where a value lies. Its spans, from `offset`, are those of its pickle and its buffers."""

    file: int
    offset: int
    size: int
    spans: list[tuple[int, int]]


def _round_up(size: int, unit: int) -> int:
    return size + -size % unit


class Files:
    """Reads and writes the files. There is a further one for each daemon that was restarted."""

    def __init__(self) -> None:
        self.fds: dict[int, int] = {}
        self._maps: dict[Address, mmap.mmap] = {}

    def view(self, address: Address, size: int) -> Bytes:
        """The start of a region. Mappings are kept, since batches take the same regions in turn."""
        mapped = self._maps.get(address)
        if mapped is None or len(mapped) < size:
            length = _round_up(size + size // 2 + 1, _PAGE)
            mapped = mmap.mmap(self.fds[address.file], length, offset=address.offset)
            self._maps[address] = mapped
        return np.frombuffer(mapped, np.uint8)

    def load(self, place: Place, lend: bool) -> Any:
        """The caller may change the value. A lent one is copied only where that happens, and must
        not outlive the task."""
        fd = self.fds[place.file]
        if lend and place.size >= _LARGE_BYTES:
            mapped = mmap.mmap(fd, place.size, access=mmap.ACCESS_COPY, offset=place.offset)
            memory = memoryview(mapped)
        else:
            memory = np.empty(place.size, np.uint8).data
            done = 0
            while done < place.size:
                done += os.preadv(fd, [memory[done:]], place.offset + done)
        return values.load([memory[start : start + size] for start, size in place.spans])

    def close(self) -> None:
        self._maps.clear()
        while self.fds:
            os.close(self.fds.popitem()[1])


def lay_out(parts: values.Buffers) -> tuple[list[tuple[int, int]], int]:
    """The parts' spans, and the size of the whole."""
    spans, size = [], 0
    for part in parts:
        spans.append((size, len(part)))
        size = _round_up(size + len(part), _ALIGNMENT)
    return spans, size


class ValueWriter:
    """Writes values that are to be kept, one after the other, for as long as there is room."""

    def __init__(self, files: Files, address: Address, room: int) -> None:
        self._fd, self._address, self._room = files.fds[address.file], address, room
        self._end = 0

    def write(self, parts: values.Buffers) -> Place | None:
        spans, size = lay_out(parts)
        unit = _PAGE if size >= _LARGE_BYTES else _ALIGNMENT
        start = _round_up(self._end, unit)
        if start + size > self._room:
            return None
        self._end = _round_up(start + size, unit)
        offset = self._address.offset + start
        # Unlike a mapping, a write neither faults on new pages nor clears them first.
        for part, (at, length) in zip(parts, spans):
            done = 0
            while done < length:
                done += os.pwrite(self._fd, part[done:], offset + at + done)
        return Place(self._address.file, offset, size, spans)


class TooLarge(Exception):
    """Has the size that a batch would have reached."""


class BatchWriter:
    """Writes one batch. What was made in `allocate`'s memory isn't copied again."""

    def __init__(self, files: Files, address: Address, most: int) -> None:
        self._files, self._address, self._most = files, address, most
        self._made: dict[int, tuple[int, Bytes]] = {}
        self._end = 0

    def allocate(self, size: int) -> Bytes:
        start, self._end = self._end, _round_up(self._end + size, _ALIGNMENT)
        if self._end > self._most:
            raise TooLarge(self._end)
        memory = self._files.view(self._address, self._end)[start : start + size]
        self._made[memory.ctypes.data] = start, memory
        return memory

    def write(self, parts: values.Buffers) -> Place:
        spans = []
        for part in parts:
            source = np.frombuffer(part, np.uint8)
            start, _ = self._made.get(source.ctypes.data, (None, None))
            if start is None:
                start = self._end
                self.allocate(len(source))[:] = source
            spans.append((start, len(source)))
        return Place(*self._address, self._end, spans)


class Region:
    """Goes back to its Memory with the last reference to it."""

    __slots__ = ("address", "for_batch", "returned", "size")

    def __init__(self, address: Address, size: int, for_batch: bool, returned: Any) -> None:
        self.address, self.size, self.for_batch, self.returned = address, size, for_batch, returned

    def __del__(self) -> None:
        self.returned.append((self.address, self.size, self.for_batch))


class Block:
    """A kept value. A large one gives its pages back at once, and small ones with their region."""

    __slots__ = ("place", "region")

    def __init__(self, region: Region, place: Place) -> None:
        self.region, self.place = region, place

    def __del__(self) -> None:
        file, offset, size, _ = self.place
        if size >= _LARGE_BYTES:
            size = _round_up(size, _PAGE)
            self.region.size -= size
            self.region.returned.append((Address(file, offset), size, None))


class Memory:
    """Hands out regions and counts their bytes. Any thread, and any forked child, may drop a region
    or a block: that only notes it, for the owner's next `collect`."""

    def __init__(self) -> None:
        self.files = Files()
        self.used = self.limit = self.budget = 0
        self._file = self._regions = 0
        self._empty: list[Address] = []
        self._warm: list[tuple[Address, int]] = []  # of batches, with their pages still there
        self._returned: collections.deque[tuple[Address, int, bool | None]] = collections.deque()
        self._held: set[Address] = set()
        self._addresses: list[Address] = []

    def follow(self, grant: _native.Grant) -> None:
        """New regions come from the latest file. What lies in earlier ones stays valid."""
        self.limit, self.budget = grant.limit_bytes, grant.budget_bytes
        if grant.id != self._file:
            self.files.fds[grant.id] = os.dup(grant.fd)
            self._file, self._regions, self._empty = grant.id, 0, []
            self.release_spare()

    @property
    def free(self) -> int:
        return self.limit - self.used

    def region(self, for_batch: bool = False) -> Region:
        if for_batch and self._warm:
            return Region(*self._warm.pop(), True, self._returned)
        if not self._empty:
            self._empty.append(Address(self._file, self._regions * REGION_BYTES))
            self._addresses.append(self._empty[-1])
            self._regions += 1
        return Region(self._empty.pop(), 0, for_batch, self._returned)

    def resize(self, region: Region, size: int) -> None:
        size = _round_up(size, _PAGE)
        self.used += size - region.size
        region.size = size

    def _punch(self, address: Address, size: int) -> None:
        if address.file in self.files.fds:
            _fallocate(self.files.fds[address.file], _PUNCH_HOLE, address.offset, size)

    def _empty_out(self, address: Address, size: int) -> None:
        self._punch(address, REGION_BYTES)
        self.used -= size
        if address.file == self._file:
            self._empty.append(address)

    def collect(self) -> None:
        while self._returned:
            address, size, for_batch = self._returned.popleft()
            if for_batch is None:
                self._punch(address, size)
                self.used -= size
            elif for_batch and address.file == self._file and self.used <= self.limit:
                self._warm.append((address, size))
            else:
                self._empty_out(address, size)

    def release_spare(self) -> None:
        while self._warm:
            self._empty_out(*self._warm.pop())

    def open_batch(self, region: Region, place: Place) -> Any:
        """Small tensors are copied, so that labels which a script collects hold no region."""
        memory = self.files.view(region.address, place.size)
        lends = len(self._held) < _MOST_HELD
        parts = [memory[start : start + size] for start, size in place.spans]
        parts[1:] = [
            part if lends and len(part) >= _LARGE_BYTES else part.copy() for part in parts[1:]
        ]
        self._held.add(region.address)
        weakref.finalize(memory, _let_go, self._held, region).atexit = False
        return values.load(parts)

    def close(self) -> None:
        """Other loaders' workers may have inherited the files, so closing them frees too little."""
        for address in self._addresses:
            if address not in self._held:
                self._punch(address, REGION_BYTES)
        self._addresses.clear()
        self.files.close()


def _let_go(held: set[Address], region: Region) -> None:
    held.discard(region.address)
