"""Reads things that are not plain, unchanging files, and prints all that it can notice."""

import fcntl
import hashlib
import mmap
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

MIB = 1 << 20
FOLDER = Path(sys.argv[1])


def cold_file(name: str, size: int) -> Path:
    path = FOLDER / name
    with path.open("wb") as file:
        file.write(hashlib.sha512(name.encode()).digest() * (size // 64))
        file.flush()
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    return path


def show(what: str, descriptor: int, limit: int = 1 << 40) -> None:
    digest, count = hashlib.sha256(), 0
    while count < limit and (block := os.read(descriptor, 1 << 16)):
        digest.update(block)
        count += len(block)
    try:
        offset = os.lseek(descriptor, 0, os.SEEK_CUR)
    except OSError as error:
        offset = -(error.errno or 0)
    print(what, descriptor, count, offset, digest.hexdigest())


def changing_files() -> None:
    path = cold_file("growing", 2 * MIB)
    descriptor = os.open(path, os.O_RDONLY)
    show("before growing", descriptor)
    with path.open("ab") as file:
        file.write(b"more" * MIB)
    show("grown", descriptor)

    path = cold_file("truncated", 8 * MIB)
    descriptor = os.open(path, os.O_RDONLY)
    show("before truncating", descriptor, MIB)
    os.truncate(path, 2 * MIB + 5)
    show("truncated", descriptor)
    os.truncate(path, 0)
    show("emptied", descriptor)

    path = cold_file("deleted", 3 * MIB)
    descriptor = os.open(path, os.O_RDONLY)
    path.unlink()
    show("deleted", descriptor)


def unusual_files() -> None:
    path = cold_file("sparse", MIB)
    os.truncate(path, 1 << 36)
    descriptor = os.open(path, os.O_RDONLY)
    show("sparse", descriptor, 3 * MIB)
    os.lseek(descriptor, -2 * MIB, os.SEEK_END)
    show("end of sparse", descriptor)

    descriptor = os.open(cold_file("direct", 2 * MIB), os.O_RDONLY | os.O_DIRECT)
    aligned = mmap.mmap(-1, MIB)
    print("direct", os.readv(descriptor, [aligned]), hashlib.sha256(aligned).hexdigest())
    try:
        print("misaligned", len(os.pread(descriptor, MIB + 1, 1)))
    except OSError as error:
        print("misaligned", error.errno)

    show("proc", os.open("/proc/version", os.O_RDONLY))
    show("device", os.open("/dev/zero", os.O_RDONLY), MIB)


def channels() -> None:
    reading, writing = os.pipe()
    os.write(writing, b"pipe" * 1000)
    os.close(writing)
    show("pipe", reading)
    near, far = socket.socketpair()
    far.sendall(b"socket" * 1000)
    far.close()
    show("socket", near.fileno())


def locks() -> None:
    """Each lock must end with the close, although the file was in the middle of being read."""
    path = cold_file("locked", 12 * MIB)
    for turn in range(3):
        descriptor = os.open(path, os.O_RDONLY)
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        os.lseek(descriptor, turn * 4 * MIB, os.SEEK_SET)
        show("locked", descriptor, MIB // 4)
        os.close(descriptor)


def library_calls() -> None:
    path = cold_file("copied", 6 * MIB)
    shutil.copyfile(path, FOLDER / "copy")
    show("copy", os.open(FOLDER / "copy", os.O_RDONLY))
    with cold_file("mapped", 3 * MIB).open("rb") as file:
        view = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
        print("mapped", hashlib.sha256(view).hexdigest())
    with cold_file("inherited", 3 * MIB).open("rb") as file:
        print(subprocess.check_output(["cksum"], stdin=file), file.tell())


changing_files()
unusual_files()
channels()
locks()
library_calls()
print(sorted(os.listdir("/proc/self/fd")))
