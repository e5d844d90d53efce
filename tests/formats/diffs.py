"""Small ways to read a diff and apply it to a tree held in a dict."""

from patchkit.core.files import File, Overlay
from patchkit.formats.diff_apply import apply_diff
from patchkit.formats.diff_paths import guess_level
from patchkit.formats.hunk_fit import OffsetLimit
from patchkit.formats.patch_reader import read_patches

SOURCE = b'#include "mix.h"\n\nint mix(int a) {\n\treturn a + 1; // caf\xc3\xa9\n}\n\nint end;\n'
RESULT = SOURCE.replace(b"a + 1", b"a + 2")
HUNK = (
    b'@@ -1,7 +1,7 @@\n #include "mix.h"\n \n int mix(int a) {\n'
    b"-\treturn a + 1; // caf\xc3\xa9\n+\treturn a + 2; // caf\xc3\xa9\n }\n \n int end;\n"
)
NAMES = b"--- a/src/mix.c\n+++ b/src/mix.c\n"
DIFF = NAMES + HUNK
GIT_DIFF = b"diff --git a/src/mix.c b/src/mix.c\nindex 1234567..89abcde 100644\n" + DIFF
MAIL = (
    b"From 0123456789012345678901234567890123456789 Mon Sep 17 00:00:00 2001\n"
    b"From: A U Thor <author@example.com>\nDate: Tue, 1 Jan 2030 00:00:00 +0000\n"
    b"Subject: [PATCH 1/2] mix: add\n two\n\nOne was too few.\n---\n src/mix.c | 2 +-\n"
    b" 1 file changed, 1 insertion(+), 1 deletion(-)\n\n" + GIT_DIFF + b"-- \n2.39.5\n\n"
)
TREE = {"src/mix.c": SOURCE}


def patched(diff, tree=TREE, level=None, reach=OffsetLimit.UNIQUE, notes=None):
    """The tree's bytes, by path, after the diff."""
    files = {path: data if isinstance(data, File) else File(data) for path, data in tree.items()}
    return {path: file.data for path, file in patched_files(diff, files, level, reach, notes).items()}


def patched_files(diff, files, level=None, reach=OffsetLimit.UNIQUE, notes=None):
    notes = [] if notes is None else notes
    for item in read_patches(diff, "x.diff", notes):
        applied = apply_diff(
            item.files, guess_level(item.files, files) if level is None else level, files, reach
        )
        notes += applied.notes
        files = dict(Overlay(files, applied.changes))
    return files
