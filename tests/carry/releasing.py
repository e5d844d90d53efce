"""New releases of the workspace's upstream."""

import tomlkit
from support import SCALE, UPSTREAM, write_files

CLASHING = SCALE.replace("x * 2.0f", "x * TWO")
LINE = "    return x * 2.0f;\n"
GUARDED = SCALE.replace(LINE, f"    if (x > 0) {{\n    {LINE}    }}\n    return 0;\n")
MARKED = """\
<<<<<<< new upstream
    return x * TWO;
||||||| old upstream
    return x * 2.0f;
=======
    return x * 3.0f;
>>>>>>> triple
"""


def release(work, scale=SCALE, name="new", **files):
    return write_files(work.root / name, {**UPSTREAM, "src/scale.c": scale, **files})


def toml(work, name):
    return tomlkit.parse((work.registry / f"{name}.toml").read_text()).unwrap()
