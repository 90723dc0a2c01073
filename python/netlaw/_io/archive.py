"""Plain data in one versioned file, without pickle: a zip archive of a JSON manifest and the arrays' bytes."""

import json
import math
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from netlaw._io.atomic import writing
from netlaw._io.schema import ANY, ARRAY, FLAG, MATRIX, NUMBER, SCHEMAS, TEXT, ByName

VERSION = 2
_ARRAY_KEYS = {"type", "shape", "offset"}
_SCALARS: dict[str, Any] = {NUMBER: int | float, TEXT: str, FLAG: bool, ANY: int | float | str}


class ArrayStore:
    """The arrays' bytes. Each is read once, so a small file cannot unfold to a large result."""

    def __init__(self, data: bytes = b"") -> None:
        self.data = bytearray(data)
        self._unread = len(data)

    def put(self, array: np.ndarray) -> dict[str, Any]:
        array = array.astype(array.dtype.newbyteorder("<"), copy=False)
        entry = {"type": array.dtype.str, "shape": array.shape, "offset": len(self.data)}
        self.data += array.tobytes()
        return entry

    def get(self, entry: Mapping[str, Any]) -> np.ndarray:
        array = np.frombuffer(self.data, entry["type"], math.prod(entry["shape"]), entry["offset"])
        self._unread -= array.nbytes
        if self._unread < 0:
            raise ValueError("it lists more array content than it holds")
        return array.reshape(entry["shape"]).copy()


def write_archive(kind: str, content: Any, path: Path) -> None:
    arrays = ArrayStore()
    encoded = _encoded(content, SCHEMAS[kind], arrays)
    manifest = json.dumps({"format": "netlaw", "version": VERSION, "kind": kind, "content": encoded}, allow_nan=False)
    with writing(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr("manifest.json", manifest, zipfile.ZIP_DEFLATED)
        archive.writestr("arrays.bin", arrays.data)


def read_archive(path: Path) -> tuple[dict[str, Any], ArrayStore]:
    """The manifest of any version, and the arrays that it refers to."""
    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > 1e7 + 500 * path.stat().st_size:
            raise ValueError("it claims far more content than it can hold")
        manifest = json.loads(archive.read("manifest.json"))
        return manifest, ArrayStore(archive.read("arrays.bin") if manifest["version"] <= VERSION else b"")


def content_of(manifest: Mapping[str, Any], arrays: ArrayStore) -> Any:
    """The plain data of a manifest of this version."""
    return _decoded(manifest["content"], SCHEMAS[manifest["kind"]], arrays)


def sparse_matrix(data: np.ndarray, indices: np.ndarray, indptr: np.ndarray, shape: Any) -> sparse.csr_array:
    """Checked, as SciPy trusts the indices that it is handed."""
    matrix = sparse.csr_array((data, indices, indptr), shape=tuple(shape))
    matrix.check_format()
    if (np.diff(indptr) < 0).any():
        raise ValueError("a sparse matrix's indptr falls")
    return matrix


def _encoded(value: Any, schema: Any, arrays: ArrayStore) -> Any:
    if value is None:
        return None
    if isinstance(schema, dict):
        return {name: _encoded(value[name], field, arrays) for name, field in schema.items()}
    if isinstance(schema, ByName) or (schema == ANY and isinstance(value, Mapping)):
        return {name: _encoded(item, getattr(schema, "values", ANY), arrays) for name, item in value.items()}
    if isinstance(schema, list) or (schema == ANY and isinstance(value, list | tuple)):
        return [_encoded(item, ANY if schema == ANY else schema[0], arrays) for item in value]
    if schema == MATRIX and sparse.issparse(value):
        matrix = sparse.csr_array(value)
        parts = {name: arrays.put(getattr(matrix, name)) for name in ("data", "indices", "indptr")}
        return parts | {"shape": matrix.shape}
    if schema in (ARRAY, MATRIX) or isinstance(value, np.ndarray):
        return arrays.put(np.asarray(value))
    scalar = _checked(value.item() if isinstance(value, np.generic) else value, schema)
    return str(scalar) if schema == NUMBER and not math.isfinite(scalar) else scalar


def _decoded(entry: Any, schema: Any, arrays: ArrayStore) -> Any:
    if entry is None:
        return None
    if isinstance(schema, dict):
        return {name: _decoded(entry[name], field, arrays) for name, field in schema.items()}
    if schema == MATRIX and "indptr" in entry:
        parts = {name: arrays.get(entry[name]) for name in ("data", "indices", "indptr")}
        return sparse_matrix(**parts, shape=entry["shape"])
    if schema in (ARRAY, MATRIX) or (schema == ANY and isinstance(entry, dict) and entry.keys() == _ARRAY_KEYS):
        return arrays.get(entry)
    if isinstance(schema, ByName) or (schema == ANY and isinstance(entry, dict)):
        return {name: _decoded(item, getattr(schema, "values", ANY), arrays) for name, item in entry.items()}
    if isinstance(schema, list) or (schema == ANY and isinstance(entry, list)):
        return [_decoded(item, ANY if schema == ANY else schema[0], arrays) for item in entry]
    return float(entry) if schema == NUMBER and entry in ("inf", "-inf", "nan") else _checked(entry, schema)


def _checked(value: Any, schema: str) -> Any:
    if not isinstance(value, _SCALARS[schema]):
        raise TypeError(f"a saved file cannot hold {value!r:.80} as the type {schema}")
    return value
