"""Building and calling what `lg.export` writes."""

import ctypes
import re
import subprocess

import numpy as np

FLAGS = "-std=c++20", "-fno-exceptions", "-fopenmp-simd", "-Werror"
C_FLAGS = "-x", "c", "-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror"


def run(*command, folder=None):
    done = subprocess.run([*map(str, command)], cwd=folder, capture_output=True, text=True, check=False)
    assert done.returncode == 0, (done.stdout + done.stderr)[:3000]
    return done.stdout


def built_test(header, compiler="g++", flags=("-O1",), libraries=()):
    """The export's own test program."""
    name, folder = header.stem, header.parent
    run(compiler, *flags, *C_FLAGS, "-c", f"{name}_test.c", folder=folder)
    run(compiler, *flags, *FLAGS, "-c", f"{name}.cpp", folder=folder)
    run(compiler, *flags, f"{name}.o", f"{name}_test.o", *libraries, "-o", name, folder=folder)
    return folder / name


class Library:
    """An export as a shared library. A call takes arrays and integers, and gives the status."""

    def __init__(self, header, *flags):
        self.name, self.header, path = header.stem, header.read_text(), header.with_suffix(".so")
        run("g++", *FLAGS, "-O1", *flags, "-shared", "-fPIC", header.with_suffix(".cpp"), "-o", path)
        self.library = ctypes.CDLL(path)

    def __call__(self, *arguments):
        return self.library[self.name](*map(passed, arguments))

    def workspace(self, *sizes):
        """The last two arguments of a call. The memory is not aligned, and not zero."""
        if fixed := re.search(r"_WORKSPACE_BYTES \(\(size_t\)(\d+)", self.header):
            count = int(fixed[1])
        else:
            count = self.result("workspace_bytes", ctypes.c_size_t, *sizes)
        return np.full(count + 1, 255, "uint8")[1:], count

    def explained(self, status):
        return tuple(self.result(part, ctypes.c_char_p, status).decode() for part in ("node", "cause"))

    def result(self, suffix, kind, *arguments):
        (function := self.library[f"{self.name}_{suffix}"]).restype = kind
        return function(*map(passed, arguments))


def passed(argument):
    return ctypes.c_int64(argument) if isinstance(argument, int) else ctypes.c_void_p(argument.ctypes.data)
