"""Stopping a command at each of its writes in turn."""

import errno
import itertools
import os
import shutil
import sys
import traceback
from pathlib import Path

from support import invoke

_WRITES = {"os.rename", "os.remove", "os.rmdir", "os.chmod", "os.symlink", "subprocess.Popen"}
_KILLED, _FINISHED, _REFUSED = 137, 0, 3


def stopped_at_each_write(root, *args, full_disk=False):
    """Yields after `patchkit ARGS` was killed in `root` before its first write, then its second, and so on.

    The folder and the cache are put back each time. With `full_disk`, writing fails from there on instead.
    """
    folders = [root, Path(os.environ["PATCHKIT_CACHE"])]
    copies = [folder.with_name(f"{folder.name}-before") for folder in folders]
    _copy(folders, copies)
    invoke(*args, cwd=root, status=None)  # imports what each fork would import again
    for allowed in itertools.count():
        _copy(copies, folders)
        status = _run_until(allowed, root, args, full_disk)
        if status == _FINISHED:
            assert allowed, "the command wrote nothing"
            return
        assert status == (_REFUSED if full_disk else _KILLED)
        yield allowed


def _copy(sources, targets):
    for source, target in zip(sources, targets, strict=True):
        shutil.rmtree(target, ignore_errors=True)
        shutil.copytree(source, target, symlinks=True)


def _run_until(allowed, root, args, full_disk):
    if child := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    writes = itertools.count()

    def watch(event, details):
        opens = event == "open" and details[2] & (os.O_WRONLY | os.O_RDWR) and not isinstance(details[0], int)
        if (opens or (event in _WRITES and not full_disk)) and next(writes) >= allowed:
            if full_disk:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), details[0])
            os._exit(_KILLED)

    try:
        sys.dont_write_bytecode = True
        sys.addaudithook(watch)
        status = invoke(*args, cwd=root, status=None).status
        os._exit(_FINISHED if status in (0, 1) else status)
    finally:
        traceback.print_exc()
        os._exit(99)
