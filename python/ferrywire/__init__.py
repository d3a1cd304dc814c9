"""GPU-aware point-to-point communication: any buffer, any peer, no settings.

Make a `Worker` in each process, swap their addresses by any means, and `connect`.
"""

from ._install import install
from ._native import (
    Explanation,
    Listener,
    Peer,
    Received,
    Region,
    RemoteRegion,
    Request,
    Traffic,
    Truncated,
    Worker,
    __version__,
)

__all__ = [
    "Explanation",
    "Listener",
    "Peer",
    "Received",
    "Region",
    "RemoteRegion",
    "Request",
    "Traffic",
    "Truncated",
    "Worker",
    "__version__",
    "install",
]
