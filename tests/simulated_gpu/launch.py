"""One launch of a kernel, which can be run in full or sampled for its addresses."""

import itertools
from typing import NamedTuple

import numpy as np

from .batch import Batch
from .faults import Fault
from .program import Program
from .spaces import Footprint, Global, Imagined, Parameters, Private, Shared
from .threads import WARP

# More threads at once share Python's cost per instruction; fewer keep their registers in the host's cache.
BATCH_THREADS = 1 << 15

_seeds = itertools.count()


class Launch(NamedTuple):
    program: Program
    blocks: int
    threads: int  # per block
    values: list[int]  # of the parameters
    bounds: list[tuple[int, int]]  # the lowest address of each array among them, and one past its highest

    def run(self):
        if self.blocks < 1 or self.threads % WARP or not 0 < self.threads <= self.program.most_threads:
            raise Fault(f"a grid of {self.blocks} blocks of {self.threads} threads")
        memory, cache = Global(self.bounds), Global(self.bounds)
        generator = np.random.default_rng(next(_seeds))
        # A GPU promises no order of blocks.
        order, step = np.arange(self.blocks)[:: generator.choice([1, -1])], BATCH_THREADS // self.threads
        for start in range(0, self.blocks, step):
            blocks = order[start : start + step]
            shared = Shared(self.program.sizes["shared"], len(blocks) * self.threads, self.threads)
            self._run(blocks, {"global": memory, "global.nc": cache, "shared": shared}, generator)
        memory.assert_never_cached(cache)

    def footprint(self, blocks, contents=None):
        """Each `Access` that the blocks of these numbers make, if global memory has `Imagined` contents."""
        accesses = []
        memory = Footprint("global", contents or Imagined(), accesses)
        own = Private(self.program.sizes["shared"], len(blocks) * self.threads, self.threads)
        spaces = {"global": memory, "global.nc": memory, "shared": Footprint("shared", own, accesses)}
        self._run(blocks, spaces, np.random.default_rng(0))
        return accesses

    def _run(self, blocks, spaces, generator):
        local = Private(self.program.sizes["local"], len(blocks) * self.threads)
        Batch(self, blocks, {**spaces, "local": local, "param": Parameters(self.values)}, generator).run()
