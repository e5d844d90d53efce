"""Where patchkit keeps what it can make again."""

import os


def cache_folder(*parts: str) -> str:
    # No library here: importing one would double the time of an `apply` that has nothing to do.
    base = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser(os.path.join("~", ".cache"))
    return os.path.abspath(os.path.join(os.environ.get("PATCHKIT_CACHE") or f"{base}/patchkit", *parts))


def is_writable() -> bool:
    """It tries, because a sandbox may forbid what the permissions allow."""
    try:
        os.makedirs(cache_folder("locks"), exist_ok=True)
        open(cache_folder("locks", "probe"), "wb").close()
    except OSError:
        return False
    return True
