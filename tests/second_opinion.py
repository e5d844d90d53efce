"""unidiff reads every diff that patchkit writes in the tests' own process, and must find the same changes."""

import codecs

from unidiff import PatchSet

from patchkit.core.files import Overlay, split_lines
from patchkit.formats import diff_writer, export_mail


def install():
    """Call this before anything imports the writers by name."""
    _wrap(diff_writer, "write_diff", check_diff)
    _wrap(export_mail, "write_exported", check_mail)


def _wrap(module, name, check):
    write = getattr(module, name)

    def checked(*args, **options):
        check(written := write(*args, **options), *args)
        return written

    setattr(module, name, checked)


def _read(diff):
    return PatchSet([line.decode("latin-1") for line in split_lines(diff)])


def check_mail(mail, patch, position, diff, text_diff):
    """Nothing in the headers, the message or the encoded copy passes for a part of the diff."""

    def changes(text):
        return [(it.path, [(_side(hunk, " -"), _side(hunk, " +")) for hunk in it]) for it in _read(text)]

    assert changes(mail) == changes(text_diff)


def check_diff(diff, before, changes, *_):
    """Applied to `before` as unidiff understands it, the diff makes exactly these changes."""
    after, made = Overlay(before, changes), {}
    for file in _read(diff):
        source, target = _path(file.source_file), _path(file.target_file)
        old = before[source] if source else None
        made.setdefault(source, None)
        if target:
            # unidiff sees that a patch is binary, and does not decode it.
            data = after[target].data if file.is_binary_file else _patched(old.data if old else b"", file)
            made[target] = data, file.target_mode or old.mode.value
        else:
            assert file.is_binary_file or not _patched(old.data, file)
    made.pop(None, None)
    changed = (path for path in changes if changes[path] != before.get(path))
    assert made == {
        path: changes[path] and (changes[path].data, changes[path].mode.value) for path in changed
    }


def _path(name):
    """unidiff leaves git's quoting in place."""
    data = name.encode("latin-1")
    data = codecs.escape_decode(data[1:-1])[0] if name.startswith('"') else data
    return None if name == "/dev/null" else data[2:].decode(errors="surrogateescape")


def _patched(data, file):
    old, new, done = split_lines(data), [], 0
    for hunk in file:
        start = hunk.source_start - bool(hunk.source_length)
        new += old[done:start]
        assert len(new) == hunk.target_start - bool(hunk.target_length)
        done = start + hunk.source_length
        assert _side(hunk, " -") == old[start:done]
        new += _side(hunk, " +")
    return b"".join(new + old[done:])


def _side(hunk, signs):
    lines = list(hunk)
    is_last = [line.line_type == "\\" for line in lines[1:]] + [False]
    return [
        line.value.encode("latin-1").removesuffix(b"\n" * lacks_newline)
        for line, lacks_newline in zip(lines, is_last, strict=True)
        if line.line_type and line.line_type in signs
    ]
