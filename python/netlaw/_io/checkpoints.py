"""A folder that keeps the finished parts of a job."""

from os import PathLike
from pathlib import Path
from typing import Any

from netlaw._io.archive import content_of, read_archive, write_archive


class Checkpoints:
    def __init__(self, folder: str | PathLike[str]) -> None:
        self._folder = Path(folder)
        self._folder.mkdir(parents=True, exist_ok=True)

    def __contains__(self, name: str) -> bool:
        return self._path(name).exists()

    def __getitem__(self, name: str) -> Any:
        return content_of(*read_archive(self._path(name)))

    def __setitem__(self, name: str, content: Any) -> None:
        write_archive("checkpoint", content, self._path(name))

    def _path(self, name: str) -> Path:
        return self._folder / f"{name}.netlaw"
