"""Has glibc keep freed memory for reuse while a fit runs on the CPU.

By default every large tensor is mapped afresh, and faulting its pages in can take longer than
the arithmetic. glibc cannot report its settings, so afterwards it gets those that it would have
settled on. `PL_GANS_RETAIN_PAGES=0` leaves the allocator alone.
"""

import ctypes
import mmap
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager

# Parameters of mallopt(3).
_TRIM_THRESHOLD, _MMAP_THRESHOLD, _MMAP_MAX = -1, -3, -4
_RETAINING = {_MMAP_MAX: 0, _TRIM_THRESHOLD: -1}
# The values on which glibc's self-adjusting thresholds settle once large tensors have been freed.
_USUAL = {_MMAP_MAX: 65536, _MMAP_THRESHOLD: 32 << 20, _TRIM_THRESHOLD: 64 << 20}
_USER_SETTINGS = ("MALLOC_MMAP_MAX_", "MALLOC_MMAP_THRESHOLD_", "MALLOC_TRIM_THRESHOLD_")


def retain_pages(retain: bool) -> None:
    """Turn retention on or off. Does nothing without glibc, or if the user has tuned it."""
    tuned = "malloc" in os.environ.get("GLIBC_TUNABLES", "") or any(map(os.getenv, _USER_SETTINGS))
    if tuned or os.environ.get("PL_GANS_RETAIN_PAGES") == "0" or platform.libc_ver()[0] != "glibc":
        return
    library = ctypes.CDLL(None)
    for parameter, value in (_RETAINING if retain else _USUAL).items():
        library.mallopt(parameter, value)
    if retain:
        _reserve_huge_pages(library)
    else:
        library.malloc_trim(0)


def _reserve_huge_pages(library: ctypes.CDLL) -> None:
    """Extend the heap by addresses that will get huge pages. They take no memory until used."""
    size = ctypes.c_size_t(os.sysconf("SC_PHYS_PAGES") // 2 * mmap.PAGESIZE)
    library.valloc.restype = ctypes.c_void_p
    if start := ctypes.c_void_p(library.valloc(size)):
        library.madvise(start, size, mmap.MADV_HUGEPAGE)
        library.free(start)


@contextmanager
def retained_pages() -> Iterator[None]:
    retain_pages(True)
    try:
        yield
    finally:
        retain_pages(False)
