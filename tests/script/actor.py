"""Runs each line that comes through a named pipe, and prints when it is done: a script, or a bystander."""

import ctypes
import mmap
import os
import shutil
import subprocess
import sys
import threading
from contextlib import suppress

libc = ctypes.CDLL(None)
held = []


def write(path, text, mode="w"):
    with open(path, mode) as file:
        file.write(text)


def replace(path, text):
    write(f"{path}.partial", text)
    try:
        os.replace(f"{path}.partial", path)
    except OSError:
        os.remove(f"{path}.partial")


def hold(path):
    held.append(open(path, "ab", buffering=0))  # noqa: SIM115


def write_held(text):
    for file in held:
        file.write(text.encode())


def close_held():
    while held:
        held.pop().close()


def write_mapped(path):
    with open(path, "r+b") as file, suppress(ValueError), mmap.mmap(file.fileno(), 0) as memory:
        memory[:1] = b"#"


def write_from_folder(path, text):
    folder = os.open(os.path.dirname(path) or ".", os.O_RDONLY)
    write(os.open(os.path.basename(path), os.O_WRONLY | os.O_CREAT, dir_fd=folder), text)


def write_in_thread(path, text):
    thread = threading.Thread(target=attempt, args=(f"write({path!r}, {text!r})",))
    thread.start()
    thread.join()


def exchange(first, second):
    libc.renameat2(-100, first.encode(), -100, second.encode(), 2)


def shell(command):
    subprocess.run(command, shell=True, stderr=subprocess.DEVNULL)


def attempt(line):
    with suppress(OSError):
        exec(line, globals() | {"shutil": shutil})


if __name__ == "__main__":
    with open(sys.argv[1]) as orders:
        for line in orders:
            attempt(line)
            write(os.devnull, "")  # returns once the supervisor has caught up
            print("done", flush=True)
