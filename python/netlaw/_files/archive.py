"""Saves results in one versioned format, without pickle. docs/formats.md describes it."""

import dataclasses
import json
import zipfile
from collections.abc import Mapping
from importlib import import_module
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import sympy
from scipy import sparse

from netlaw._files.write import atomically
from netlaw._formula import MAX_LENGTH, as_formula, exact
from netlaw._law import PARTS, Law
from netlaw._network import Network, as_sparse

VERSION = 1
# The only classes that a file can name, with their modules. Each is built from its fields alone.
_RECORDS = {
    "Discovery": "_discover.result",
    "Estimate": "_discover.result",
    "Link": "_discover.result",
    "TrainedNetworks": "_discover.networks",
    "Glimpse": "_discover.glimpse",
    "Flock": "_flock.result",
    "Curve": "_flock.result",
    "KernelNetworks": "_flock.neural",
    "Spread": "_spread.result",
    "Study": "_spread.study",
    "Table": "_spread.paper",
    "Wiring": "_wiring",
    "Evidence": "_reconstruct.target",
    "LocalModel": "_reconstruct.model",
    "TargetModel": "_reconstruct.model",
    "OwnModel": "_reconstruct.own",
    "Settings": "_reconstruct.sources",
    "SourceModel": "_reconstruct.sources",
    "NipsModel": "_reconstruct.nips",
    "Terms": "_reconstruct.nips",
    "Traces": "_reconstruct.traces",
}


def save(result: Any, path: str | PathLike[str]) -> None:
    data = bytearray()
    manifest = {"format": "netlaw", "version": VERSION, "content": _encoded(result, data)}
    with atomically(Path(path)) as draft, zipfile.ZipFile(draft, "w") as archive:
        archive.writestr("manifest.json", json.dumps(manifest), zipfile.ZIP_DEFLATED)
        archive.writestr("arrays.bin", data)


def load(path: str | PathLike[str]) -> Any:
    """The result that `save` wrote. Nothing in the file is ever run."""
    Path(path).open("rb").close()
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > 1e7 + 500 * Path(path).stat().st_size:
                raise ValueError("it claims far more content than it can hold")
            manifest = json.loads(archive.read("manifest.json"))
            if (version := manifest["version"]) <= VERSION:
                result = _decoded(manifest["content"], archive.read("arrays.bin"))
                repr(result)  # Parts that do not fit together fail here, and not in the user's hands.
                return result
    except ImportError:
        raise
    except Exception as error:  # A damaged file can fail in any of the libraries that rebuild its parts.
        raise ValueError(f"{path} is not a netlaw result, or is truncated or damaged: {error!r}") from None
    raise ValueError(f"{path} has format version {version}, and this netlaw reads up to {VERSION}; upgrade netlaw")


def _encoded(value: Any, data: bytearray) -> Any:
    def tagged(kind: str, **fields: Any) -> dict[str, Any]:
        return {"kind": kind, "fields": {name: _encoded(field, data) for name, field in fields.items()}}

    kind = type(value).__name__
    if isinstance(value, np.ndarray):
        array = value.astype(value.dtype.newbyteorder("<"), copy=False)
        entry = {"kind": "array", "type": array.dtype.str, "shape": array.shape, "offset": len(data)}
        data += array.tobytes()
        return entry
    if isinstance(value, np.generic):
        return _encoded(value.item(), data)
    if isinstance(value, float) and not np.isfinite(value):
        return tagged("float", text=str(value))
    if isinstance(value, sympy.Expr):
        return tagged("formula", text=exact(value))
    if sparse.issparse(value):
        return tagged("sparse", data=value.data, indices=value.indices, indptr=value.indptr, shape=value.shape)
    if isinstance(value, Law):
        return tagged("Law", **{part: getattr(value, part) for part in PARTS})
    if isinstance(value, Network):
        return tagged("Network", layers=value.layers, size=value.size, nodes=value.nodes)
    if kind == "Modules":
        return tagged("Modules", **value.fields())
    if kind in _RECORDS:
        names = getattr(value, "_fields", None) or [field.name for field in dataclasses.fields(value)]
        return tagged(kind, **{name: getattr(value, name) for name in names})
    if isinstance(value, Mapping):
        return tagged("dict", keys=list(value), values=list(value.values()))
    if isinstance(value, tuple):
        return tagged("tuple", items=list(value))
    return [_encoded(item, data) for item in value] if isinstance(value, list) else value


def _decoded(entry: Any, data: bytes) -> Any:
    if not isinstance(entry, dict):
        return [_decoded(item, data) for item in entry] if isinstance(entry, list) else entry
    if entry["kind"] == "array":
        count = int(np.prod(entry["shape"]))
        return np.frombuffer(data, entry["type"], count, entry["offset"]).reshape(entry["shape"]).copy()
    fields = {name: _decoded(field, data) for name, field in entry["fields"].items()}
    match entry["kind"]:
        case "float":
            return float(fields["text"])
        case "formula":
            return as_formula(fields["text"], "a formula", 100 * MAX_LENGTH)
        case "sparse":
            matrix = sparse.csr_array((fields["data"], fields["indices"], fields["indptr"]), shape=fields["shape"])
            return as_sparse(matrix, "a matrix")
        case "dict":
            return dict(zip(fields["keys"], fields["values"], strict=True))
        case "tuple":
            return tuple(fields["items"])
        case "Law":
            return Law(**fields)
        case "Network":
            return Network(**fields, as_is=True)
        case "Modules":
            from netlaw._discover.networks import Modules

            return Modules.from_fields(**fields)
        case kind:
            return getattr(import_module(f"netlaw.{_RECORDS[kind]}"), kind)(**fields)
