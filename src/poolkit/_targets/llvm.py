"""From IR text to machine code, through llvmlite."""

import functools
import itertools
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

# llvmlite locks single calls, not sequences of them.
LOCK = threading.RLock()

if hasattr(os, "register_at_fork"):
    # A child must not inherit a compilation that no thread of its own will finish.
    os.register_at_fork(before=LOCK.acquire, after_in_parent=LOCK.release, after_in_child=LOCK.release)

_libraries: list[Any] = []  # Dropping one would unload its code.
_library_numbers = itertools.count()


@functools.cache
def binding() -> Any:
    """llvmlite's binding, loaded on first use because it maps a very large library."""
    from llvmlite import binding

    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    return binding


class Machine(NamedTuple):
    triple: str
    processor: str
    features: str = ""

    def assembly(self, text: str) -> str:
        with _optimised(self, text) as module:
            return str(_target_machine(self).emit_assembly(module))

    def object_code(self, text: str) -> bytes:
        with _optimised(self, text) as module:
            return bytes(_target_machine(self).emit_object(module))

    def load(self, text: str, function: str) -> int:
        """Compile a module into this process for good, and give the function's address.

        The process's own symbols are not offered, so code that needs one is an exception, not a crash.
        """
        with LOCK:
            builder = (
                binding().JITLibraryBuilder().add_object_img(self.object_code(text)).export_symbol(function)
            )
            _libraries.append(builder.link(_linker(), f"poolkit{next(_library_numbers)}"))
            return int(_libraries[-1][function])


@functools.cache
def _target_machine(machine: Machine) -> Any:
    target = binding().Target.from_triple(machine.triple)
    return target.create_target_machine(
        machine.processor, machine.features, opt=2, reloc="pic", codemodel="small"
    )


@functools.cache
def _linker() -> Any:
    binding().check_jit_execution()
    return binding().create_lljit_compiler(use_jit_link=True, suppress_errors=True)


@contextmanager
def _optimised(machine: Machine, text: str) -> Iterator[Any]:
    llvm = binding()
    with LOCK, llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        target_machine = _target_machine(machine)
        module.triple = machine.triple
        module.data_layout = str(target_machine.target_data)
        module.verify()
        options = llvm.create_pipeline_tuning_options(speed_level=2)
        # Schedules choose their own vectors and unrolling; a second opinion only costs compile time.
        options.loop_vectorization = options.slp_vectorization = False
        options.loop_interleaving = options.loop_unrolling = False
        with (
            options,
            llvm.create_pass_builder(target_machine, options) as builder,
            builder.getModulePassManager() as passes,
        ):
            passes.run(module, builder)
            # Closing the passes would leak 90 KB a kernel: llvmlite inherits an empty method for it.
            llvm.newpassmanagers.NewPassManager._dispose(passes)
            passes.detach()
        yield module
