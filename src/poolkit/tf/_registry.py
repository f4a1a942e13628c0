"""TensorFlow's registry of kernels, and the constructor that it keeps for each stock one.

The C API can only outrank a kernel by priority. That leaves no way to run the stock one, and placement would
prefer the CPU's new kernel to the GPU's. So poolkit's kernel is registered under a label that no node asks
for, and the stock factories are pointed at it. A factory's layout is in op_kernel.h, but not its place in an
entry. That is measured on an entry of our own, and each factory's class is checked before it is written to.
"""

import ctypes
import functools
import itertools
from collections.abc import Collection, Iterator
from ctypes import c_bool, c_size_t, c_void_p
from typing import NamedTuple

from tensorflow.core.framework.kernel_def_pb2 import KernelDef
from tensorflow.python.framework.kernels import get_all_registered_kernels

from poolkit.tf._c_api import COMPILER, MissingHook, Status, address_of, functions, symbol

_LIST_KERNELS = "_ZN10tensorflow28GetFilteredRegisteredKernelsERKSt8functionIFbRKNS_9KernelDefEEE"
_REGISTER_XLA_KERNELS = "_ZN10tensorflow13XlaOpRegistry26RegisterCompilationKernelsEv"
_STOCK_FACTORY_TABLE = "_ZTVN10tensorflow14kernel_factory17OpKernelRegistrar18PtrOpKernelFactoryE"

# Short enough for a std::string to hold in place, in its last two words.
_NAME = "poolkit"
_WORD = ctypes.sizeof(c_void_p)
_MOST_ENTRY_WORDS = 32

_label_numbers = itertools.count()


class Callbacks(NamedTuple):
    """The addresses of a C kernel's functions."""

    create: int = 0
    compute: int = 0
    delete: int = 0


class Constructor(NamedTuple):
    device: str
    field: c_size_t  # holds the function's address, in TensorFlow's memory


class _KernelList(ctypes.Structure):
    """Room for C++ to return an empty one, which owns nothing."""

    _fields_ = (("words", c_void_p * 32),)


def register(definition: KernelDef, callbacks: Callbacks) -> None:
    api = functions()
    builder = api.TF_NewKernelBuilder(definition.op.encode(), definition.device_type.encode(), *callbacks)
    api.TF_RegisterKernelBuilderWithKernelDef(
        definition.SerializeToString(), _NAME.encode(), builder, Status()
    )


def labelled_factory(callbacks: Callbacks) -> int:
    """Registers a kernel that no op uses yet, and returns the address of its factory."""
    return _word(_labelled_entry(callbacks) + _factory_offset()).value


def stock_constructors(ops: Collection[str], devices: Collection[str]) -> list[Constructor]:
    """Finds the constructors of TensorFlow's own kernels for these ops, XLA's included.

    A plugin's are left out.
    """
    # An object points past the two words that open its class's table.
    stock_class = address_of(symbol(_STOCK_FACTORY_TABLE)) + 2 * _WORD
    symbol(_REGISTER_XLA_KERNELS, COMPILER)()
    offset, constructors = _factory_offset(), []
    for entry, definition in _entries():
        if definition.op in ops and definition.device_type in devices:
            factory = _word(entry + offset).value
            if _word(factory).value == stock_class:
                constructors.append(Constructor(definition.device_type, _word(factory + _WORD)))
    if not constructors:
        raise MissingHook("no pooling kernel in its registry")
    return constructors


def _labelled_entry(callbacks: Callbacks) -> int:
    label = f"{_NAME}{next(_label_numbers)}"
    register(KernelDef(op="NoOp", device_type="CPU", label=label), callbacks)
    return next(entry for entry, definition in _entries() if definition.label == label)


@functools.cache
def _factory_offset() -> int:
    """Measures where an entry holds its factory: after a KernelDef, and a std::string with the name."""
    entry = _labelled_entry(Callbacks())
    for string in range(entry, entry + _MOST_ENTRY_WORDS * _WORD, _WORD):
        text = string + 2 * _WORD
        if _word(string).value == text and ctypes.string_at(text, len(_NAME)) == _NAME.encode():
            return text + 2 * _WORD - entry
    raise MissingHook("its kernel registry has an unknown layout")


def _entries() -> Iterator[tuple[int, KernelDef]]:
    """Lists the registry's entries with their addresses, which a filter is shown in the list's order.

    They last only until the next registration, since a reader may get a copy of the registry.
    """
    # The registry may be locked, and Python code could lose the GIL to a thread that wants that lock.
    # So the filter is a built-in: `insert(state, entry)`, at an address far past the list's end, appends.
    addresses: list[int] = []
    note = ctypes.PYFUNCTYPE(c_bool, c_void_p, c_void_p)(addresses.insert)
    list_kernels = symbol(_LIST_KERNELS)
    list_kernels.restype = _KernelList
    # A std::function: two words of state, a manager that only has to be there, and the function.
    list_kernels((c_void_p * 4)(0, 0, address_of(note), address_of(note)))
    return zip(addresses, get_all_registered_kernels().kernel, strict=True)


def _word(address: int) -> c_size_t:
    """Returns a writable view of the word at this address in TensorFlow's memory."""
    return c_size_t.from_address(address)
