"""Files that the processes of one machine share, and that last only while one of them needs it."""

import fcntl
import os
import stat
import tempfile
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from oarlock._errors import DeviceError


class MachineFile:
    """Holds the file of this name, which the first process to ask writes from `fetch()`.

    A holder has a shared lock, which ends with its process however that dies. Whoever takes or
    gives up a file removes those that nobody holds.
    """

    def __init__(self, name: str, fetch: Callable[[], bytes | memoryview]) -> None:
        folder = _private_folder()
        self.path = os.path.join(folder, name)
        with _locked(folder):
            _remove_unused(folder, but=name)
            if not os.path.exists(self.path):
                # What a killed writer leaves has another name, and nobody holds it.
                with open(f"{self.path}.partial", "wb") as file:
                    file.write(fetch())
                os.replace(file.name, self.path)
            descriptor = os.open(self.path, os.O_RDONLY)
            fcntl.flock(descriptor, fcntl.LOCK_SH)
        self.release = weakref.finalize(self, _release, descriptor, folder)


def _private_folder() -> str:
    folder = os.path.join(tempfile.gettempdir(), f"oarlock-models-{os.getuid()}")
    with suppress(FileExistsError):
        os.mkdir(folder, 0o700)
    status = os.lstat(folder)
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.getuid() or status.st_mode & 0o077:
        raise DeviceError(f"{folder} is not a private folder of this user; remove it or set TMPDIR")
    return folder


@contextmanager
def _locked(path: str, flags: int = 0) -> Iterator[None]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | flags)
        yield
    finally:
        os.close(descriptor)


def _remove_unused(folder: str, but: str = "") -> None:
    for name in set(os.listdir(folder)) - {but}:
        path = os.path.join(folder, name)
        with suppress(BlockingIOError), _locked(path, fcntl.LOCK_NB):
            os.remove(path)


def _release(descriptor: int, folder: str) -> None:
    os.close(descriptor)
    # The collector may call this while its own thread has the lock, so it must not wait.
    with suppress(BlockingIOError, FileNotFoundError), _locked(folder, fcntl.LOCK_NB):
        _remove_unused(folder)
