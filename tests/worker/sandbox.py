"""Refusing `setrlimit(RLIMIT_LOCKS)` with EPERM, as gVisor does, by a seccomp filter."""

import ctypes
import errno
import platform
import struct

import psutil

_PRLIMIT = {"x86_64": 302, "aarch64": 261}
_LOAD, _IF_EQUAL, _RETURN = 0x20, 0x15, 0x06
_ALLOW, _FAIL_WITH = 0x7FFF0000, 0x00050000
_NO_NEW_PRIVILEGES, _SET_SECCOMP, _FILTER = 38, 22, 2


def refuse_setrlimit():
    steps = [
        (_LOAD, 0, 0, 0),  # the call's number
        (_IF_EQUAL, 0, 5, _PRLIMIT[platform.machine()]),
        (_LOAD, 0, 0, 24),  # which limit
        (_IF_EQUAL, 0, 3, psutil.RLIMIT_LOCKS),
        (_LOAD, 0, 0, 32),  # the address of its new value
        (_IF_EQUAL, 1, 0, 0),
        (_RETURN, 0, 0, _FAIL_WITH | errno.EPERM),
        (_RETURN, 0, 0, _ALLOW),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    prctl = ctypes.CDLL(None).prctl
    assert prctl(_NO_NEW_PRIVILEGES, 1, 0, 0, 0) == 0
    assert prctl(_SET_SECCOMP, _FILTER, struct.pack("HP", len(steps), ctypes.addressof(code))) == 0
