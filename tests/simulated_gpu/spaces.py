"""PTX's state spaces. Each loads and stores one row of bytes per thread, at addresses aligned to the row."""

from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

from .bits import poison
from .faults import Fault

WIDEST_ACCESS = 32
NOBODY, SEVERAL = -1, -2


def _scatter(memory, places, rows):
    """A GPU keeps any one of several values that go to one place, so they must all be the same."""
    whole = f"V{rows.shape[1]}"
    memory.view(whole)[places, 0] = rows.view(whole)[:, 0]
    if memory.take(places, axis=0).tobytes() != rows.tobytes():
        raise Fault("a race: threads store different values at one address")


class Parameters:
    def __init__(self, values):
        self._bytes = np.array([value % 2**64 for value in values], np.uint64).view(np.uint8)

    def load(self, threads, addresses, size):
        return self._bytes[addresses[:, None] + np.arange(size)]


class _Array:
    """The host's bytes from an array's lowest to its highest."""

    def __init__(self, start, stop):
        self.start, self.stop, self.origin = start, stop, start - start % WIDEST_ACCESS
        length = stop - self.origin + -stop % WIDEST_ACCESS
        interface = {"version": 3, "data": (self.origin, False), "shape": (length,), "typestr": "|u1"}
        self.bytes = np.asarray(SimpleNamespace(__array_interface__=interface))


class Global:
    """Host memory, within the bounds of the arrays that a launch was given."""

    def __init__(self, bounds):
        self._arrays = [_Array(*each) for each in bounds]
        self.touched = {"load": set(), "store": set()}

    def _locate(self, addresses, size, kind):
        """Yields which accesses go to one array, its memory in rows, and their places there."""
        low, high = int(addresses.min()), int(addresses.max()) + size
        holders = [array for array in self._arrays if array.start <= low and high <= array.stop]
        if len(holders) == 1:  # Interleaved arrays cannot be told apart.
            self.touched[kind].update(holders)
        if holders:
            shares = [(holders[0], slice(None))]
        else:
            shares = [(a, (a.start <= addresses) & (addresses + size <= a.stop)) for a in self._arrays]
            if not shares or not np.any([share for _, share in shares], axis=0).all():
                raise Fault("an access outside every array")
        for array, share in shares:
            places = (addresses[share] - array.origin) >> (size.bit_length() - 1)
            yield share, array.bytes.reshape(-1, size), places

    def load(self, threads, addresses, size):
        rows = np.empty((len(addresses), size), np.uint8)
        for share, memory, places in self._locate(addresses, size, "load"):
            rows[share] = memory.take(places, axis=0)
        return rows

    def store(self, threads, addresses, rows):
        for share, memory, places in self._locate(addresses, rows.shape[1], "store"):
            _scatter(memory, places, rows[share])

    def assert_never_cached(self, cache):
        """`cache` served the launch's ld.global.nc, which may give stale values of what the launch writes."""
        written = {array.start for array in self.touched["store"]}
        if any(array.start in written for array in cache.touched["load"]):
            raise Fault("ld.global.nc of an array that the launch writes")


class Private:
    """Memory that each group of `sharers` threads has to itself. For local memory that is one thread."""

    def __init__(self, size, threads, sharers=1):
        self._size, self._sharers = size, sharers
        self._bytes = poison((threads // sharers, size + -size % WIDEST_ACCESS), np.uint8)

    def _places(self, threads, addresses, size):
        if addresses.min() < 0 or addresses.max() + size > self._size:
            raise Fault(f"an access outside the {self._size} bytes of shared or local memory")
        return (threads.numbers // self._sharers * self._bytes.shape[1] + addresses) // size

    def load(self, threads, addresses, size):
        return self._bytes.reshape(-1, size).take(self._places(threads, addresses, size), axis=0)

    def store(self, threads, addresses, rows):
        size = rows.shape[1]
        _scatter(self._bytes.reshape(-1, size), self._places(threads, addresses, size), rows)


class Shared(Private):
    """Knows of each byte whether it was ever written, and who wrote and read it since the last barrier."""

    def __init__(self, size, threads, block_size):
        super().__init__(size, threads, block_size)
        self._is_written = np.zeros(self._bytes.shape, bool)
        self._writers, self._readers = np.full((2, *self._bytes.shape), NOBODY, np.int16)

    def synchronise(self, blocks):
        self._writers[blocks] = self._readers[blocks] = NOBODY

    def _by_others(self, users, threads, places, size):
        found = users.reshape(-1, size).take(places, axis=0)
        return (found != NOBODY) & (found != threads.numbers[:, None] % self._sharers)

    def _note(self, users, threads, places, size):
        is_contended = self._by_others(users, threads, places, size)
        rows = users.reshape(-1, size)
        rows[places] = threads.numbers[:, None] % self._sharers
        # Of several threads at one place only the last is noted so far, and the others now find it there.
        accesses, offsets = np.nonzero(is_contended | self._by_others(users, threads, places, size))
        rows[places[accesses], offsets] = SEVERAL

    def load(self, threads, addresses, size):
        places = self._places(threads, addresses, size)
        if not self._is_written.reshape(-1, size)[places].all():
            raise Fault("a load of shared memory that nothing has written")
        if self._by_others(self._writers, threads, places, size).any():
            raise Fault("a race: a load of what another thread has stored since the last barrier")
        self._note(self._readers, threads, places, size)
        return super().load(threads, addresses, size)

    def store(self, threads, addresses, rows):
        size = rows.shape[1]
        places = self._places(threads, addresses, size)
        if self._by_others(self._readers, threads, places, size).any():
            raise Fault("a race: a store over what another thread has loaded since the last barrier")
        changes = super().load(threads, addresses, size) != rows
        if (changes & self._by_others(self._writers, threads, places, size)).any():
            raise Fault("a race: a store over what another thread has stored since the last barrier")
        self._note(self._writers, threads, places, size)
        self._is_written.reshape(-1, size)[places] = True
        super().store(threads, addresses, rows)


class Access(NamedTuple):
    """One execution of a load or a store."""

    kind: str  # "load" or "store"
    space: str  # "global" or "shared"
    size: int  # in bytes per thread
    threads: np.ndarray  # numbered through the sampled blocks, so that // 32 gives the warp
    addresses: np.ndarray


class Footprint:
    """Lists the accesses to a space, and passes them on."""

    def __init__(self, name, space, accesses):
        self._name, self._space, self._accesses = name, space, accesses

    def synchronise(self, blocks):
        pass

    def load(self, threads, addresses, size):
        self._accesses.append(Access("load", self._name, size, threads.numbers, threads.each(addresses)))
        return self._space.load(threads, addresses, size)

    def store(self, threads, addresses, rows):
        self._accesses.append(Access("store", self._name, rows.shape[1], threads.numbers, addresses))
        self._space.store(threads, addresses, rows)


class Imagined:
    """Global memory that keeps nothing. It holds zeros, but for a `pattern` that is repeated over `span`."""

    def __init__(self, span=range(0), pattern=b"\0"):
        self._span, self._pattern = span, np.frombuffer(pattern, np.uint8)

    def load(self, threads, addresses, size):
        offsets = addresses[:, None] + np.arange(size) - self._span.start
        return self._pattern[offsets % len(self._pattern)] * ((offsets >= 0) & (offsets < len(self._span)))

    def store(self, threads, addresses, rows):
        pass
