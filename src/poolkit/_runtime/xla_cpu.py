"""A plan as an XLA handler for the CPU, which shares its work with XLA's own threads.

XLA may start a task late or on the caller's thread, so the handler never waits for one to start. It works
too, and then waits only for chunks under way. The job is on the heap, and whoever leaves it last frees it.
"""

import ctypes
import functools
import mmap
import operator
import sys
import traceback
from collections.abc import Sequence
from typing import Any

from poolkit._runtime import for_device, llvm, thread_pool, xla
from poolkit._runtime.base import Launch, Mending
from poolkit._runtime.cpu import Mender, host_processor
from poolkit._runtime.system import MADV_HUGEPAGE
from poolkit._runtime.worker import ARGUMENTS, CHUNK, FINISHED, INLINE_ATOMICS, RAISED, SHARE_WORDS, WORK

# XLA's threads spin briefly between tasks and then sleep.
_COST_PER_THREAD = 256 << 10

_Callback = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64, ctypes.POINTER(ctypes.c_int64))

# XLA never forgets a handler, so what one calls must stay alive.
_callbacks: list[object] = []


def cpu_handler(
    launches: Sequence[Launch], large: Sequence[tuple[int, int]] = (), mendings: Sequence[Mending] = ()
) -> int:
    """Compiles a handler that runs the launches in order, and returns its address.

    `large` has the number and the bytes of each array that should get huge pages.
    """
    llvm.keep_loaded(launches)
    thread_pool.limit()  # settles the default, which the handler reads from memory
    table = xla.Table()
    lines = ["define internal ptr @execute(ptr %frame) {", table.read("%run", _runner(), "ptr")]
    for number, size in large if sys.platform == "linux" else ():
        lines += [
            f"%start{number} = call i64 @address(ptr %frame, i64 {number})",
            f"%page{number} = and i64 %start{number}, {-mmap.PAGESIZE}",
            table.read(f"%size{number}", size),
            table.read(f"%madvise{number}", xla.address_of(ctypes.CDLL(None).madvise), "ptr"),
            f"call i32 %madvise{number}(i64 %page{number}, i64 %size{number}, i32 {MADV_HUGEPAGE})",
        ]
    raised = "0"
    for number, launch in enumerate(launches):
        job = f"%job{number}"
        # One share, since XLA does not say which thread runs a task.
        fields = [*[0] * SHARE_WORDS, 0, launch.work, 1, launch.work, launch.compiled.code]
        lines += xla.words(job, fields, launch, table)
        length = SHARE_WORDS + ARGUMENTS + len(launch.arrays) + len(launch.values)
        lines += [
            table.read(f"{job}.worthwhile", min(launch.work, launch.cost // _COST_PER_THREAD)),
            f"{job}.own = call i64 %run(ptr %frame, ptr {job}, i64 {length}, i64 {job}.worthwhile)",
            f"{job}.raised = or i64 {job}.own, {raised}",
        ]
        raised = f"{job}.raised"
    lines += _mending(mendings, raised, table) if mendings else []
    failure = xla.message(
        "mending_failed", "poolkit could not redo sums that left their range; memory may be short"
    )
    return xla.load_handler([*lines, "ret ptr null", "}", failure], table)


def _mending(mendings: Sequence[Mending], raised: str, table: xla.Table) -> list[str]:
    """Returns code that calls back to Python, as JAX's callbacks do, if a mending's flags were raised.

    That is rare, and spares every other program the time to compile the mendings.
    """
    mend, count = Mender(for_device(None), mendings), 1 + max(max(each.arrays) for each in mendings)

    def succeeds(flags: int, addresses: Any) -> bool:
        try:
            mend(flags, addresses[:count], 0, None)
        except Exception:  # It cannot pass through XLA.
            traceback.print_exc()
            return False
        return True

    _callbacks.append(callback := _Callback(succeeds))
    stores = (
        f"""%array{number} = call i64 @address(ptr %frame, i64 {number})
        %array{number}.at = getelementptr i64, ptr %arrays, i64 {number}
        store i64 %array{number}, ptr %array{number}.at"""
        for number in range(count)
    )
    return [
        f"""%arrays = alloca i64, i64 {count}
            %flags = and i64 {raised}, {functools.reduce(operator.or_, (each.flags for each in mendings))}
            %is_in_range = icmp eq i64 %flags, 0
            br i1 %is_in_range, label %done, label %mend
        mend:""",
        *stores,
        table.read("%callback", xla.address_of(callback), "ptr"),
        """%outcome = call i64 %callback(i64 %flags, ptr %arrays)
            %is_mended = icmp eq i64 %outcome, 1
            br i1 %is_mended, label %done, label %failed
        failed:
            %error = call ptr @fail(ptr %frame, ptr @mending_failed)
            ret ptr %error
        done:""",
    ]


@functools.cache
def _runner() -> int:
    """Compiles `run(frame, job, length, worthwhile)`, and returns its address.

    That function runs a job on at most `worthwhile` threads, and returns the flags that the kernel raised.
    """
    machine, isa = host_processor()
    if sys.platform == "win32":
        yield_processor = ctypes.windll.kernel32.SwitchToThread
    else:
        yield_processor = ctypes.CDLL(None).sched_yield
    symbols = {
        "worker": thread_pool.worker_for(machine, isa).address,
        "limit": ctypes.addressof(thread_pool.LIMIT),
        "yield": xla.address_of(yield_processor),
        # These two need no interpreter lock, and have the same names on every system.
        "PyMem_RawMalloc": xla.address_of(ctypes.pythonapi.PyMem_RawMalloc),
        "PyMem_RawFree": xla.address_of(ctypes.pythonapi.PyMem_RawFree),
    }
    attributes = f'nounwind "no-builtins" {INLINE_ATOMICS.get(isa.family, "")}'
    text = f"""
    {xla.PRELUDE}
    declare i64 @llvm.smin.i64(i64, i64)
    declare i32 @worker(i64, i64, ptr)
    declare i32 @yield()
    declare ptr @PyMem_RawMalloc(i64)
    declare void @PyMem_RawFree(ptr)
    @limit = external global i64

    ; A shared job is a count of its holders, followed by its share's line and the job.
    define internal void @leave(ptr %shared) {attributes} {{
        %holders = atomicrmw sub ptr %shared, i64 1 acq_rel
        %is_last = icmp eq i64 %holders, 1
        br i1 %is_last, label %release, label %done
    release:
        call void @PyMem_RawFree(ptr %shared)
        br label %done
    done:
        ret void
    }}

    define internal void @help(ptr %shared) {attributes} {{
        %job = getelementptr i64, ptr %shared, i64 {1 + SHARE_WORDS}
        call i32 @worker(i64 0, i64 0, ptr %job)
        call void @leave(ptr %shared)
        ret void
    }}

    ; Without a pool, the caller does the work itself, so an error is only destroyed.
    define internal i1 @ask_pool(ptr %frame, i64 %function, i64 %size,
                                 ptr %first, ptr %second) {attributes} {{
        %request = alloca %Request
        %context = call ptr @context(ptr %frame)
        %word = ptrtoint ptr %first to i64
        %error = call ptr @request(ptr %frame, i64 %function, ptr %request,
                                   i64 %size, ptr %context, i64 %word, ptr %second)
        %succeeded = icmp eq ptr %error, null
        br i1 %succeeded, label %done, label %discard
    discard:
        call ptr @request(ptr %frame, i64 {xla.ERROR_DESTROY}, ptr %request,
                          i64 24, ptr %error, i64 0, ptr null)
        br label %done
    done:
        ret i1 %succeeded
    }}

    define i64 @run(ptr %frame, ptr %original, i64 %length, i64 %worthwhile) {attributes} {{
        %pool_size.at = alloca i64
        store i64 1, ptr %pool_size.at
        %limit = load atomic i64, ptr @limit monotonic, align 8
        %wanted = call i64 @llvm.smin.i64(i64 %worthwhile, i64 %limit)
        %wants_help = icmp sgt i64 %wanted, 1
        br i1 %wants_help, label %count, label %alone
    count:
        call i1 @ask_pool(ptr %frame, i64 {xla.POOL_SIZE}, i64 32, ptr %pool_size.at, ptr null)
        %pool_size = load i64, ptr %pool_size.at
        %threads = call i64 @llvm.smin.i64(i64 %wanted, i64 %pool_size)
        %has_help = icmp sgt i64 %threads, 1
        br i1 %has_help, label %allocate, label %alone
    allocate:
        %words = add i64 %length, 1
        %bytes = mul i64 %words, 8
        %shared = call ptr @PyMem_RawMalloc(i64 %bytes)
        %words.at = getelementptr i64, ptr %shared, i64 1
        %job = getelementptr i64, ptr %words.at, i64 {SHARE_WORDS}
        %has_memory = icmp ne ptr %shared, null
        br i1 %has_memory, label %copy, label %alone
    copy:
        %place = phi i64 [0, %allocate], [%next_place, %copy]
        %from = getelementptr i64, ptr %original, i64 %place
        %to = getelementptr i64, ptr %words.at, i64 %place
        %word = load i64, ptr %from
        store i64 %word, ptr %to
        %next_place = add i64 %place, 1
        %copies_more = icmp slt i64 %next_place, %length
        br i1 %copies_more, label %copy, label %split
    split:
        store i64 %threads, ptr %shared
        %work.at = getelementptr i64, ptr %job, i64 {WORK}
        %chunk.at = getelementptr i64, ptr %job, i64 {CHUNK}
        %finished.at = getelementptr i64, ptr %job, i64 {FINISHED}
        %work = load i64, ptr %work.at
        %chunks = mul i64 %threads, {thread_pool.CHUNKS_PER_THREAD}
        %last_unit = sub i64 %work, 1
        %rounded_down = sdiv i64 %last_unit, %chunks
        %chunk = add i64 %rounded_down, 1
        store i64 %chunk, ptr %chunk.at
        br label %offer
    offer:
        %helper = phi i64 [1, %split], [%next_helper, %offered]
        %accepted = call i1 @ask_pool(ptr %frame, i64 {xla.POOL_SCHEDULE}, i64 40, ptr @help, ptr %shared)
        br i1 %accepted, label %offered, label %refused
    refused:
        call void @leave(ptr %shared)
        br label %offered
    offered:
        %next_helper = add i64 %helper, 1
        %offers_more = icmp slt i64 %next_helper, %threads
        br i1 %offers_more, label %offer, label %join
    join:
        call i32 @worker(i64 0, i64 0, ptr %job)
        br label %wait
    wait:
        %finished = load atomic i64, ptr %finished.at acquire, align 8
        %is_under_way = icmp slt i64 %finished, %work
        br i1 %is_under_way, label %pause, label %done
    pause:
        call i32 @yield()
        br label %wait
    done:
        %raised.at = getelementptr i64, ptr %job, i64 {RAISED}
        %raised = load atomic i64, ptr %raised.at monotonic, align 8
        call void @leave(ptr %shared)
        ret i64 %raised
    alone:
        %own_job = getelementptr i64, ptr %original, i64 {SHARE_WORDS}
        call i32 @worker(i64 0, i64 0, ptr %own_job)
        %own_raised.at = getelementptr i64, ptr %own_job, i64 {RAISED}
        %own_raised = load i64, ptr %own_raised.at
        ret i64 %own_raised
    }}
    """
    return machine.load(text, "run", symbols)
