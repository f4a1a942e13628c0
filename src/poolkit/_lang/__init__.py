"""The vocabulary that kernels are written in. Running a kernel's Python writes its LLVM IR.

Plain Python numbers and bools stand for values known at trace time, and most functions take either.
"""

from poolkit._lang.arithmetic import (
    absolute,
    clamp,
    count_ones,
    is_nan,
    maximum,
    minimum,
    multiply_add,
    multiply_high,
    round_to_integer,
    select,
    square_root,
)
from poolkit._lang.builder import Builder, Isa, cse, isa
from poolkit._lang.control import Variable, loop, optimization_barrier, repeat_while, trap, unless, when
from poolkit._lang.conversions import as_type, convert, narrow_exactly, small_as_type, to_integer
from poolkit._lang.memory import (
    CACHE_LINE,
    Pointer,
    array,
    borrowed_stack,
    call_kernel,
    launched_with,
    local,
    shared,
)
from poolkit._lang.parameters import Constant, Parameter, rounded_to
from poolkit._lang.types import (
    BFLOAT16,
    BOOL,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    MASK,
    UINT32,
    UINT64,
    Type,
    signed,
    type_of,
    unsigned,
)
from poolkit._lang.values import Condition, Integer, Value, as_value, bitcast, constant, splat
from poolkit._lang.vectors import Lane, any_lane, count_lanes, gather_lanes, lane_numbers, look_up, shuffle
