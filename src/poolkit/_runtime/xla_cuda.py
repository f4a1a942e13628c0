"""A plan as an XLA handler for CUDA. It queues kernels on XLA's stream, in XLA's current context."""

import ctypes
from collections.abc import Mapping, Sequence

from poolkit._runtime import xla
from poolkit._runtime.base import BLOCK_THREADS, Launch
from poolkit._runtime.cuda import LARGEST_GRID


def launch_kernel_address() -> int:
    """Returns the address of `cuLaunchKernel`.

    JAX runs on CUDA only under Linux, and has loaded the driver by now.
    """
    return xla.address_of(ctypes.CDLL("libcuda.so.1").cuLaunchKernel)


def cuda_handler(launches_by_device: Mapping[int, Sequence[Launch]], launch_kernel: int) -> int:
    """Compiles a handler, and returns its address.

    It holds launches for every device, since XLA names the device only when it calls.
    """
    cases = " ".join(f"i32 {device}, label %device{device}" for device in launches_by_device)
    table = xla.Table()
    lines = [
        xla.message("unknown_device", "poolkit has loaded no kernel on this CUDA device"),
        xla.message("launch_failed", "the CUDA driver's cuLaunchKernel failed for a poolkit kernel"),
        f"""
        define internal ptr @execute(ptr %frame) {{
            {table.read("%launch_kernel", launch_kernel, "ptr")}
            %request = alloca %Request
            %answer = getelementptr %Request, ptr %request, i64 0, i32 3
            %context = call ptr @context(ptr %frame)
            %stream.error = call ptr @request(ptr %frame, i64 {xla.STREAM_GET}, ptr %request,
                                              i64 32, ptr %context, i64 0, ptr null)
            %stream = load ptr, ptr %answer
            %has_stream = icmp eq ptr %stream.error, null
            br i1 %has_stream, label %locate, label %no_stream
        locate:
            %device.error = call ptr @request(ptr %frame, i64 {xla.DEVICE_ORDINAL_GET}, ptr %request,
                                              i64 28, ptr %context, i64 0, ptr null)
            %device = load i32, ptr %answer
            %has_device = icmp eq ptr %device.error, null
            br i1 %has_device, label %choose, label %no_device
        choose:
            switch i32 %device, label %unknown [{cases}]
        no_stream:
            ret ptr %stream.error
        no_device:
            ret ptr %device.error
        unknown:
            %unknown.error = call ptr @fail(ptr %frame, ptr @unknown_device)
            ret ptr %unknown.error
        failed:
            %launch.error = call ptr @fail(ptr %frame, ptr @launch_failed)
            ret ptr %launch.error
        """,
    ]
    for device, launches in launches_by_device.items():
        lines.append(f"device{device}:")
        for number, launch in enumerate(launches):
            for first_block in range(0, launch.work, LARGEST_GRID):
                lines += _launch(f"launch{device}_{number}_{first_block}", launch, first_block, table)
        lines.append("ret ptr null")
    return xla.load_handler([*lines, "}"], table, xla.COMMAND_BUFFER_COMPATIBLE)


def _launch(name: str, launch: Launch, first_block: int, table: xla.Table) -> list[str]:
    count = 1 + len(launch.arrays) + len(launch.values)
    lines = [
        *xla.words(f"%{name}", [first_block], launch, table),
        f"%{name}.pointers = alloca ptr, i64 {count}",
    ]
    for place in range(count):
        lines.append(f"%{name}.pointer{place} = getelementptr ptr, ptr %{name}.pointers, i64 {place}")
        lines.append(f"store ptr %{name}.{place}, ptr %{name}.pointer{place}")
    block = f"i32 {BLOCK_THREADS}, i32 1, i32 1"
    return [
        *lines,
        table.read(f"%{name}.function", int(launch.compiled.code), "ptr"),
        table.read(f"%{name}.blocks", min(launch.work - first_block, LARGEST_GRID)),
        f"%{name}.grid = trunc i64 %{name}.blocks to i32",
        f"%{name}.status = call i32 %launch_kernel(ptr %{name}.function, "
        f"i32 %{name}.grid, i32 1, i32 1, {block}, i32 0, ptr %stream, ptr %{name}.pointers, ptr null)",
        f"%{name}.succeeded = icmp eq i32 %{name}.status, 0",
        f"br i1 %{name}.succeeded, label %{name}.queued, label %failed",
        f"{name}.queued:",
    ]
