"""GPU-aware point-to-point communication: any buffer, any peer, no settings.

Make a `Worker` in each process, swap their addresses by any means, and `connect`.
"""

from ._install import install
from ._native import (
    Channel,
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
    start,
)

__all__ = [
    "Channel",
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
    "start",
]
