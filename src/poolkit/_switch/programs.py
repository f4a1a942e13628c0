"""Runs a script or a module as the interpreter would, with poolkit on, and reports its calls at exit."""

import atexit
import builtins
import os
import pkgutil
import runpy
import sys
import types
from importlib.machinery import SourceFileLoader
from typing import Any

from poolkit._switch.counts import SERVED, Counts, totals
from poolkit._switch.libraries import enable


def run_module(name: str, arguments: list[str]) -> None:
    _begin(["-m", *arguments])
    # This is the function behind `python -m`. runpy's public ones take `__main__` away when the module's code
    # ends, although its threads, process pools and exit handlers may still need to pickle what it defined.
    runpy._run_module_as_main(name)  # type: ignore[attr-defined]


def run_script(path: str, arguments: list[str]) -> None:
    """Runs a script as `__main__`. `path` may also be a folder or a zip file with a `__main__.py`."""
    main, location = _begin([path, *arguments]), os.path.abspath(path)
    is_folder = pkgutil.get_importer(location) is not None
    if not sys.flags.safe_path:
        del sys.path[0]  # `python -m` put the working directory there.
    if is_folder:
        sys.path.insert(0, location)
        runpy._run_module_as_main("__main__", alter_argv=False)  # type: ignore[attr-defined]
        return
    if not sys.flags.safe_path:
        sys.path.insert(0, os.path.dirname(os.path.realpath(path)))
    loader = SourceFileLoader("__main__", location)
    vars(main).update(__file__=location, __loader__=loader, __cached__=None)
    exec(loader.source_to_code(loader.get_data(location), location), vars(main))


def report(counts: Counts) -> str:
    if not counts:
        return "poolkit saw no call that it has kernels for."
    served = sum(number for (_, _, outcome), number in counts.items() if outcome == SERVED)
    lines = [f"poolkit served {served:,} of {counts.total():,} calls:"]
    names = {key: " ".join(key[:2]) for key in counts}
    width, digits = max(map(len, names.values())), len(f"{max(counts.values()):,}")
    for key in sorted(counts, key=lambda key: (key[2] != SERVED, key)):
        outcome = SERVED if key[2] == SERVED else f"not served: {key[2]}"
        lines.append(f"  {counts[key]:>{digits},}  {names[key]:<{width}}  {outcome}")
    return "\n".join(lines)


def _begin(argv: list[str]) -> types.ModuleType:
    """Switches on, and gives the program its arguments and an empty `__main__`."""
    atexit.register(_print_report, os.getpid(), sys.stderr)
    enable()
    sys.argv[:] = argv
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    vars(main)["__builtins__"] = builtins
    return main


def _print_report(process: int, stream: Any) -> None:
    # A forked child inherits this handler.
    if os.getpid() == process and stream is not None and not stream.closed:
        print(report(totals()), file=stream, flush=True)
