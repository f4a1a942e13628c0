"""The native loop that every thread of a CPU launch runs: take the next chunk of work until none is left.

The work comes in equal shares. A thread starts on its own, whose input the previous operation may have left
in its cache, and then helps with the others.

It also gives the kernel the default floating-point mode, and the caller's back afterwards, so that
flush-to-zero and rounding flags never change a result. And it reports whether the kernel's arithmetic
overflowed or underflowed.
"""

from poolkit._lang import CACHE_LINE, Isa

# A job is an array of int64: these fields, then the kernel's arguments.
FINISHED, WORK, SHARES, CHUNK, KERNEL, ARGUMENTS = range(6)

# Before the job, a cache line for each share counts the units taken from it.
SHARE_WORDS = CACHE_LINE // 8

# The last of those words is spare, and collects these flags from all threads. They are AArch64's own bits.
RAISED = -1
OVERFLOW, UNDERFLOW = 4, 8

# Per family: declarations, the code that enters the default mode with no flag raised, the code that reads the
# flags into %raised, and the code that leaves the mode.
_FLOAT_MODES = {
    "x86": (
        "declare void @llvm.x86.sse.stmxcsr(ptr)\ndeclare void @llvm.x86.sse.ldmxcsr(ptr)",
        """%mode = alloca i32
        %default = alloca i32
        call void @llvm.x86.sse.stmxcsr(ptr %mode)
        store i32 u0x1F80, ptr %default
        call void @llvm.x86.sse.ldmxcsr(ptr %default)""",
        """call void @llvm.x86.sse.stmxcsr(ptr %default)
        %status = load i32, ptr %default
        %shifted = lshr i32 %status, 1
        %raised = zext i32 %shifted to i64""",
        "call void @llvm.x86.sse.ldmxcsr(ptr %mode)",
    ),
    "aarch64": (
        """declare i64 @llvm.aarch64.get.fpcr()
        declare void @llvm.aarch64.set.fpcr(i64)
        declare i64 @llvm.aarch64.get.fpsr()
        declare void @llvm.aarch64.set.fpsr(i64)""",
        """%mode = call i64 @llvm.aarch64.get.fpcr()
        %status = call i64 @llvm.aarch64.get.fpsr()
        call void @llvm.aarch64.set.fpcr(i64 0)
        call void @llvm.aarch64.set.fpsr(i64 0)""",
        "%raised = call i64 @llvm.aarch64.get.fpsr()",
        """call void @llvm.aarch64.set.fpcr(i64 %mode)
        call void @llvm.aarch64.set.fpsr(i64 %status)""",
    ),
}

# Without this, AArch64 Linux calls libgcc for each atomic.
INLINE_ATOMICS = {"aarch64": '"target-features"="-outline-atomics"'}


def reports_range(isa: Isa) -> bool:
    """Whether a launch on this instruction set reports overflow and underflow."""
    return isa.family in _FLOAT_MODES


def worker_module(isa: Isa) -> str:
    """Returns the IR of `worker(first, last, job)`, a parallel-for's body that starts on share `first`.

    It returns the flags that its own thread raised. A job of no shares is done whole, and is only read.
    """
    declarations, enter, read_flags, leave = _FLOAT_MODES.get(
        isa.family, ("", "", "%raised = or i64 0, 0", "")
    )
    return f"""
    {declarations}
    declare i64 @llvm.smin.i64(i64, i64)

    define i32 @worker(i64 %first, i64 %last, ptr %job) nounwind {INLINE_ATOMICS.get(isa.family, "")} {{
        {enter}
        %finished = getelementptr i64, ptr %job, i64 {FINISHED}
        %work.at = getelementptr i64, ptr %job, i64 {WORK}
        %shares.at = getelementptr i64, ptr %job, i64 {SHARES}
        %chunk.at = getelementptr i64, ptr %job, i64 {CHUNK}
        %kernel.at = getelementptr i64, ptr %job, i64 {KERNEL}
        %arguments = getelementptr i64, ptr %job, i64 {ARGUMENTS}
        %work = load i64, ptr %work.at
        %shares = load i64, ptr %shares.at
        %chunk = load i64, ptr %chunk.at
        %kernel = load ptr, ptr %kernel.at
        %is_alone = icmp eq i64 %shares, 0
        br i1 %is_alone, label %whole, label %divide
    whole:
        call void %kernel(i64 0, i64 %work, ptr %arguments)
        br label %done
    divide:
        %last_unit = sub i64 %work, 1
        %rounded_down = udiv i64 %last_unit, %shares
        %length = add i64 %rounded_down, 1
        %last_turn = add i64 %first, %shares
        br label %choose
    choose:
        %turn = phi i64 [%first, %divide], [%next_turn, %exhausted]
        %earlier = phi i64 [0, %divide], [%own, %exhausted]
        %share = urem i64 %turn, %shares
        %line = xor i64 %share, -1
        %taken = getelementptr [{SHARE_WORDS} x i64], ptr %job, i64 %line
        %start = mul i64 %share, %length
        %next_start = add i64 %start, %length
        %stop = call i64 @llvm.smin.i64(i64 %next_start, i64 %work)
        br label %take
    take:
        %own = phi i64 [%earlier, %choose], [%more, %run]
        %offset = atomicrmw add ptr %taken, i64 %chunk monotonic
        %begin = add i64 %start, %offset
        %any = icmp slt i64 %begin, %stop
        br i1 %any, label %run, label %exhausted
    run:
        %next = add i64 %begin, %chunk
        %end = call i64 @llvm.smin.i64(i64 %next, i64 %stop)
        call void %kernel(i64 %begin, i64 %end, ptr %arguments)
        %count = sub i64 %end, %begin
        %more = add i64 %own, %count
        br label %take
    exhausted:
        %next_turn = add i64 %turn, 1
        %goes_on = icmp slt i64 %next_turn, %last_turn
        br i1 %goes_on, label %choose, label %done
    done:
        %units = phi i64 [%work, %whole], [%own, %exhausted]
        {read_flags}
        %range = and i64 %raised, {OVERFLOW | UNDERFLOW}
        br i1 %is_alone, label %leave, label %share_flags
    share_flags:
        %is_in_range = icmp eq i64 %range, 0
        br i1 %is_in_range, label %publish, label %report
    report:
        %raised.at = getelementptr i64, ptr %job, i64 {RAISED}
        atomicrmw or ptr %raised.at, i64 %range monotonic
        br label %publish
    publish:
        ; Release publishes this thread's results; acquire lets a caller's last, empty round see the others'.
        %before = atomicrmw add ptr %finished, i64 %units acq_rel
        br label %leave
    leave:
        {leave}
        %flags = trunc i64 %range to i32
        ret i32 %flags
    }}
    """
