"""How much memory this process can still take, so that too little is a message and not a kill."""

import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from canter._text.errors import GenerateError


def _kilobytes(file: str, field: str) -> int:
    return 1024 * int(re.findall(rf"^{field}:\s*(\d+)", Path(file).read_text(), re.MULTILINE)[0])


def _group_limits() -> Iterator[int]:
    """Those of this process's control group and of the groups around it, in either version."""
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers in ("", "memory"):
            root = Path("/sys/fs/cgroup", controllers)
            for folder in (Path(group), *Path(group).parents):
                with suppress(OSError, ValueError):
                    name = "memory.limit_in_bytes" if controllers else "memory.max"
                    yield int((root / folder.relative_to("/") / name).read_text())


def _allowances() -> Iterator[int]:
    if sys.platform != "linux":  # Elsewhere the swap file grows, and nothing is killed.
        return
    import resource

    with suppress(OSError, IndexError):
        yield _kilobytes("/proc/meminfo", "MemAvailable")
    for kind, used in ((resource.RLIMIT_AS, "VmSize"), (resource.RLIMIT_DATA, "VmData")):
        if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            yield limit - _kilobytes("/proc/self/status", used)
    with suppress(OSError, IndexError):
        yield from (limit - _kilobytes("/proc/self/status", "RssAnon") for limit in _group_limits())


def require_memory(needed: int, purpose: str, advice: str) -> None:
    if needed > (free := min(_allowances(), default=needed)):
        raise GenerateError(
            f"too little memory: {purpose} would take {needed / 1e9:.2f} GB, "
            f"and {max(free, 0) / 1e9:.2f} GB is free; {advice}"
        )
