"""From a saved file to its result."""

from os import PathLike
from pathlib import Path
from typing import Any

from netlaw._discover.flock.result import Flock
from netlaw._discover.result import Discovery
from netlaw._discover.spread.result import Spread
from netlaw._io.archive import VERSION, content_of, read_archive
from netlaw._results.wiring import Wiring
from netlaw._saved.format1 import migrated

_RESULTS: dict[str, Any] = {result._KIND: result for result in (Wiring, Discovery, Flock, Spread)}


def load(path: str | PathLike[str]) -> Any:
    """Open what a result's `save` wrote, in this release or an earlier one. Nothing in the file is ever run.

    Returns:
        The Discovery, Wiring, Flock or Spread.

    >>> nl.Wiring(np.eye(3, k=-1), np.eye(3, k=-1)).save("chain.netlaw")
    >>> nl.load("chain.netlaw").scores.shape
    (3, 3)
    """
    path = Path(path)
    path.open("rb").close()
    try:
        manifest, arrays = read_archive(path)
        if (version := manifest["version"]) <= VERSION:
            kind, content = (
                migrated(manifest, arrays) if version == 1 else (manifest["kind"], content_of(manifest, arrays))
            )
            result = _RESULTS[kind]._from_plain(content)
            repr(result)  # Parts that do not fit together fail here, and not in the user's hands.
            return result
    except ImportError:
        raise
    except Exception as error:  # A damaged file can fail in any of the libraries that rebuild its parts.
        raise ValueError(f"{path} is not a netlaw result, or is truncated or damaged: {error!r}") from None
    raise ValueError(f"{path} has format version {version}, and this netlaw reads up to {VERSION}; upgrade netlaw")
