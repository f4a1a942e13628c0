"""Keeps compiled code on disk, so that the next process need not compile it again.

An entry is named by a hash of everything that decides its code, and begins with a checksum of that name and
the code. Whatever goes wrong with the folder or an entry, the code is compiled again.

The hash covers the traced IR, so no change to a kernel or a plan can meet stale code.
"""

import contextlib
import hashlib
import os
import stat
from collections.abc import Callable
from pathlib import Path

MOST_BYTES = 128 << 20

# Entries are spread over this many folders, each with its share of the limit, so that a write lists only few.
_SHARDS = 16

# A file takes at least this much of a disk.
_BLOCK_BYTES = 4096

# Windows has no owners' numbers, and there each user's cache folder is private by itself.
_USER = os.geteuid() if hasattr(os, "geteuid") else None


def cached(key: str, compile_code: Callable[[], bytes]) -> bytes:
    """Gives the code that was kept under this key, or else compiles it and keeps it."""
    root = _root()
    if root is None:
        return compile_code()
    name = hashlib.sha256(key.encode()).hexdigest()
    path = root / f"{int(name, 16) % _SHARDS:x}" / name
    with contextlib.suppress(OSError):
        if (code := _read(path)) is not None:
            return code
    code = compile_code()
    with contextlib.suppress(OSError):
        _write(path, code)
    return code


def _root() -> Path | None:
    """Gives this user's own folder within the cache folder, or None if there is to be no cache."""
    folder = os.environ.get("POOLKIT_CACHE_DIR")
    if folder is None:
        import platformdirs  # It takes a tenth of poolkit's own time to import.

        folder = platformdirs.user_cache_dir("poolkit", appauthor=False)
    return Path(folder, "kernels" if _USER is None else f"kernels-{_USER}") if folder else None


def _checksum(path: Path, code: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + code).digest()


def _is_private(status: os.stat_result) -> bool:
    """Whether nobody else can have written a file or a folder. Anybody could forge a checksum."""
    return _USER is None or (status.st_uid == _USER and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH))


def _read(path: Path) -> bytes | None:
    # Opening a pipe that was put in an entry's place would otherwise wait for ever.
    flags = getattr(os, "O_NONBLOCK", 0)
    with open(path, "rb", opener=lambda name, mode: os.open(name, mode | flags)) as file:
        status = os.fstat(file.fileno())
        if not (stat.S_ISREG(status.st_mode) and _is_private(status)):
            return None
        checksum, code = file.read(hashlib.sha256().digest_size), file.read(MOST_BYTES // _SHARDS)
    if checksum != _checksum(path, code):
        return None
    with contextlib.suppress(OSError):
        os.utime(path)  # It is now the last to be dropped.
    return code


def _write(path: Path, code: bytes) -> None:
    for folder in (path.parent.parent, path.parent):
        folder.mkdir(0o700, parents=True, exist_ok=True)
        if folder.is_symlink() or not _is_private(folder.stat()):
            return
    # On Windows, `tempfile` would try billions of names in a folder that the user may not write to.
    temporary = path.with_name(os.urandom(16).hex())
    try:
        with open(temporary, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(_checksum(path, code) + code)
        os.replace(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)
    _trim(path.parent)


def _trim(shard: Path) -> None:
    """Drops the entries that were used longest ago, until the rest fit the shard's share of the limit."""
    room = MOST_BYTES // _SHARDS
    for entry in sorted(os.scandir(shard), key=lambda entry: -entry.stat().st_mtime):
        room -= entry.stat().st_size + _BLOCK_BYTES
        if room < 0:
            os.unlink(entry)
