"""Writes a file so that a reader never sees half of it, and a failure loses nothing."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO


@contextmanager
def writing(path: Path) -> Iterator[IO[bytes]]:
    """Gives a draft that takes the path's place once it is whole. Links, pipes and file modes stay what they are."""
    try:
        with _through(path) if _must_stay(path) else _replacing(path.resolve()) as draft:
            yield draft
    except OSError as error:
        cause = error.strerror or error if path.parent.is_dir() else f"there is no folder {path.parent}"
        raise type(error)(f"cannot write {path}: {cause}") from None


def _must_stay(path: Path) -> bool:
    """Whether a new file in its place would cut off a pipe, a device or another name for the same file."""
    return path.exists() and (not path.is_file() or path.stat().st_nlink > 1)


@contextmanager
def _through(path: Path) -> Iterator[IO[bytes]]:
    with TemporaryFile() as draft:
        yield draft
        draft.seek(0)
        with path.open("wb") as file:
            shutil.copyfileobj(draft, file)


@contextmanager
def _replacing(path: Path) -> Iterator[IO[bytes]]:
    if path.exists() and not os.access(path, os.W_OK):
        raise PermissionError("it is read-only")
    name = path.with_name(f".netlaw-{secrets.token_hex(4)}")
    try:
        with name.open("xb") as draft:
            if path.exists():
                shutil.copymode(path, name)
            yield draft
            draft.flush()
            os.fsync(draft.fileno())
        os.replace(name, path)
    finally:
        name.unlink(missing_ok=True)
