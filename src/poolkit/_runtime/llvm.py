"""From IR text to machine code, through llvmlite."""

import ctypes
import functools
import itertools
import sys
import weakref
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

from poolkit._runtime import disk_cache
from poolkit._runtime.llvm_lock import check_headroom, holding_llvm_lock

_kept: list[object] = []
_abandoned: list[tuple[Any, Any]] = []
_library_numbers = itertools.count()

# A linker keeps 10 KB for each library that it has ever had, until it goes itself.
_LIBRARIES_PER_LINKER = 128

_LAST_UNSOUND_LLVM = 20

# How LLVM is asked to compile. Schedules choose their own vectors and unrolling, so a second opinion on those
# only costs time.
_LEVEL, _CODE = 2, {"reloc": "pic", "codemodel": "small"}
_PASSES_OFF = ("loop_vectorization", "slp_vectorization", "loop_interleaving", "loop_unrolling")

# Windows has only LLVM's older linker, RuntimeDyld, which may put a module's sections any distance apart.
_WINDOWS_CODE = {"reloc": "static", "codemodel": "large"}

# llvmlite's library, and room to compile beside it.
_LOADING_BYTES = 256 << 20


@functools.cache
@holding_llvm_lock
def binding() -> Any:
    """Returns llvmlite's binding. It is loaded on first use, because it maps a very large library."""
    check_headroom(_LOADING_BYTES)
    from llvmlite import __version__, binding

    # pip sees to this too, but a checkout on the path bypasses pip.
    if binding.llvm_version_info[0] <= _LAST_UNSOUND_LLVM:
        raise ImportError(
            f"poolkit needs llvmlite 0.48 or later, since the LLVM in {__version__} aborts the process "
            "on some kernels; run: pip install --upgrade llvmlite"
        )
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    return binding


class Machine(NamedTuple):
    triple: str
    processor: str
    features: str = ""

    @property
    def is_windows(self) -> bool:
        return "-windows-" in self.triple

    @property
    def _code(self) -> dict[str, str]:
        return _WINDOWS_CODE if self.is_windows else _CODE

    @holding_llvm_lock
    def assembly(self, text: str) -> str:
        def emit() -> bytes:
            with _optimised(self, text) as module:
                return str(_target_machine(self).emit_assembly(module)).encode()

        return disk_cache.cached(self._key("assembly", text), emit).decode()

    @holding_llvm_lock
    def object_code(self, text: str) -> bytes:
        with _optimised(self, text) as module:
            return bytes(_target_machine(self).emit_object(module))

    def _key(self, kind: str, text: str) -> str:
        """Gives everything that decides a module's code."""
        from llvmlite import __version__

        versions = __version__, binding().llvm_version_info
        return f"{(kind, self, *versions, _LEVEL, self._code, _PASSES_OFF)}\n{text}"

    @holding_llvm_lock
    def link(self, text: str, function: str, symbols: Mapping[str, int] | None = None) -> "Linked":
        """Compiles a module into this process. `symbols` are the addresses of what it declares.

        A call to any other outside function links only if this process happens to have that symbol, so
        modules must make none. The tests check their object code for that.
        """
        while _abandoned:
            library, its_linker = _abandoned.pop()
            library.close()
            del its_linker  # only now may it go
        code = disk_cache.cached(self._key("object", text), functools.partial(self.object_code, text))
        builder = binding().JITLibraryBuilder().add_object_img(code)
        for name, address in (symbols or {}).items():
            builder.import_symbol(name, address)
        if sys.platform == "win32":
            # A function whose frame is larger than a page calls this to grow the stack page by page.
            probe = ctypes.cast(ctypes.windll.ntdll["__chkstk"], ctypes.c_void_p)
            builder.import_symbol("__chkstk", probe.value)
        number = next(_library_numbers)
        linker = _linker(number // _LIBRARIES_PER_LINKER)
        return Linked(builder.export_symbol(function).link(linker, f"poolkit{number}"), linker, function)

    def load(self, text: str, function: str, symbols: Mapping[str, int] | None = None) -> int:
        """Links a function that is never unloaded, and returns its address."""
        linked = self.link(text, function, symbols)
        keep_loaded(linked)
        return linked.address


class Linked:
    """A function whose code stays loaded for as long as this object lives."""

    def __init__(self, library: Any, linker: Any, function: str) -> None:
        self.address = int(library[function])
        # A finaliser may run on any thread at any time, so it leaves the unloading to the lock's next holder.
        weakref.finalize(self, _abandoned.append, (library, linker)).atexit = False


def keep_loaded(holder: object) -> None:
    """Keeps code or data alive for ever, because its address was given to something that keeps it."""
    _kept.append(holder)


@functools.cache
def _target_machine(machine: Machine) -> Any:
    target = binding().Target.from_triple(machine.triple)
    return target.create_target_machine(machine.processor, machine.features, opt=_LEVEL, **machine._code)


@functools.lru_cache(maxsize=1)
def _linker(generation: int) -> Any:
    binding().check_jit_execution()
    return binding().create_lljit_compiler(use_jit_link=sys.platform != "win32", suppress_errors=True)


@contextmanager
def _optimised(machine: Machine, text: str) -> Iterator[Any]:
    llvm = binding()
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        target_machine = _target_machine(machine)
        module.triple = machine.triple
        module.data_layout = str(target_machine.target_data)
        module.verify()
        options = llvm.create_pipeline_tuning_options(speed_level=_LEVEL)
        for name in _PASSES_OFF:
            setattr(options, name, False)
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
