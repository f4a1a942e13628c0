"""A parallel-for of one thread, for callers that occupy the other cores themselves."""

import functools

from poolkit._runtime.cpu import host_processor

_MODULE = """
define i32 @serial_for(i64 %begin, i64 %end, i64 %grain, ptr %body, ptr %job) nounwind {
    call void %body(i64 %begin, i64 %end, ptr %job)
    ret i32 0
}
"""


@functools.cache
def serial_for() -> int:
    """Compiles the parallel-for, and returns its address."""
    machine, _ = host_processor()
    return machine.load(_MODULE, "serial_for")
