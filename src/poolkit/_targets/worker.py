"""The native loop that every thread of a CPU launch runs: take the next chunk of work until none is left.

It also gives the kernel the default floating-point mode, and the caller's back afterwards, so that
flush-to-zero and rounding flags never change a result.
"""

from poolkit._lang import Dialect

# A job is an array of int64: these fields, then the kernel's arguments.
TAKEN, FINISHED, WORK, CHUNK, KERNEL, ARGUMENTS = range(6)

# Per family: declarations, the code that enters the default mode, and the code that leaves it.
_FLOAT_MODES = {
    "x86": (
        "declare void @llvm.x86.sse.stmxcsr(ptr)\ndeclare void @llvm.x86.sse.ldmxcsr(ptr)",
        """%mode = alloca i32
        %default = alloca i32
        call void @llvm.x86.sse.stmxcsr(ptr %mode)
        store i32 u0x1F80, ptr %default
        call void @llvm.x86.sse.ldmxcsr(ptr %default)""",
        "call void @llvm.x86.sse.ldmxcsr(ptr %mode)",
    ),
    "aarch64": (
        "declare i64 @llvm.aarch64.get.fpcr()\ndeclare void @llvm.aarch64.set.fpcr(i64)",
        "%mode = call i64 @llvm.aarch64.get.fpcr()\ncall void @llvm.aarch64.set.fpcr(i64 0)",
        "call void @llvm.aarch64.set.fpcr(i64 %mode)",
    ),
}

# Without this, AArch64 Linux calls libgcc for each atomic.
INLINE_ATOMICS = {"aarch64": '"target-features"="-outline-atomics"'}


def worker_module(dialect: Dialect) -> str:
    """`worker(first, last, job)` has the signature of a parallel-for's body, and ignores the range."""
    declarations, enter, leave = _FLOAT_MODES.get(dialect.family, ("", "", ""))
    return f"""
    {declarations}
    declare i64 @llvm.smin.i64(i64, i64)

    define void @worker(i64 %first, i64 %last, ptr %job) nounwind {INLINE_ATOMICS.get(dialect.family, "")} {{
        {enter}
        %taken = getelementptr i64, ptr %job, i64 {TAKEN}
        %finished = getelementptr i64, ptr %job, i64 {FINISHED}
        %work.at = getelementptr i64, ptr %job, i64 {WORK}
        %chunk.at = getelementptr i64, ptr %job, i64 {CHUNK}
        %kernel.at = getelementptr i64, ptr %job, i64 {KERNEL}
        %arguments = getelementptr i64, ptr %job, i64 {ARGUMENTS}
        %work = load i64, ptr %work.at
        %chunk = load i64, ptr %chunk.at
        %kernel = load ptr, ptr %kernel.at
        br label %take
    take:
        %begin = atomicrmw add ptr %taken, i64 %chunk monotonic
        %any = icmp slt i64 %begin, %work
        br i1 %any, label %run, label %done
    run:
        %next = add i64 %begin, %chunk
        %end = call i64 @llvm.smin.i64(i64 %next, i64 %work)
        call void %kernel(i64 %begin, i64 %end, ptr %arguments)
        %count = sub i64 %end, %begin
        ; Release publishes this chunk's results; acquire lets a caller's last, empty round see the others'.
        %before = atomicrmw add ptr %finished, i64 %count acq_rel
        br label %take
    done:
        %seen = load atomic i64, ptr %finished acquire, align 8
        {leave}
        ret void
    }}
    """
