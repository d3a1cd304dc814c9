from collections.abc import Generator, Iterable, Sequence
from types import GenericAlias
from typing import Any, Generic, Self, TypeAlias, TypeVar, final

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
    "start",
]
__version__: str

_T_co = TypeVar("_T_co", covariant=True)
# Anything C-contiguous with the buffer protocol, DLPack or the CUDA array interface. Libraries
# declare those too unevenly for a protocol to describe them.
_Array: TypeAlias = Any
_Layers: TypeAlias = _Array | Sequence[_Array] | Region
# A stream of PyTorch, CuPy or `cuda.core`, or a handle.
_Stream: TypeAlias = object

@final
class Worker:
    def __new__(cls) -> Self: ...
    @property
    def address(self) -> bytes: ...
    def connect(self, address: bytes | bytearray | tuple[str, int]) -> Peer: ...
    def listen(self, host: str, port: int = 0) -> Listener: ...
    def recv(
        self,
        array: _Array,
        tag: int = 0,
        *,
        mask: int | None = None,
        timeout: float | None = None,
        stream: _Stream | None = None,
        overlap: bool = False,
    ) -> Request[Received]: ...
    def register(self, arrays: _Layers, *, readonly: bool = False) -> Region: ...

@final
class Peer:
    def send(
        self,
        array: _Array,
        tag: int = 0,
        *,
        timeout: float | None = None,
        stream: _Stream | None = None,
        overlap: bool = False,
    ) -> Request[None]: ...
    def recv(
        self,
        array: _Array,
        tag: int = 0,
        *,
        mask: int | None = None,
        timeout: float | None = None,
        stream: _Stream | None = None,
        overlap: bool = False,
    ) -> Request[Received]: ...
    def send_channel(
        self, array: _Array, tag: int = 0, *, timeout: float | None = None
    ) -> Channel: ...
    def recv_channel(
        self, array: _Array, tag: int = 0, *, timeout: float | None = None
    ) -> Channel: ...
    def open(self, key: bytes | bytearray) -> RemoteRegion: ...
    def explain(self, array: _Array) -> Explanation: ...
    def traffic(self) -> list[Traffic]: ...
    def close(self, *, force: bool = False) -> Request[None]: ...

@final
class Request(Generic[_T_co]):
    def wait(self, timeout: float | None = None) -> _T_co: ...
    def done(self) -> bool: ...
    def cancel(self) -> None: ...
    def __await__(self) -> Generator[Any, None, _T_co]: ...
    def __class_getitem__(cls, result: Any) -> GenericAlias: ...
    def _has_ended(self) -> bool: ...
    def _worker_id(self) -> int: ...
    def _new_driver(self) -> _Driver: ...

@final
class Channel:
    @property
    def matched(self) -> Request[None]: ...
    @property
    def path(self) -> str | None: ...
    def check(self) -> None: ...
    def close(self) -> Request[None]: ...

def start(*channels: Channel, stream: _Stream) -> None: ...

@final
class Region:
    @property
    def key(self) -> bytes: ...
    def close(self) -> None: ...
    def __enter__(self) -> Self: ...
    def __exit__(self, *_exception: object) -> None: ...

@final
class RemoteRegion:
    @property
    def layer_bytes(self) -> list[int]: ...
    def read_blocks(
        self,
        local: _Layers,
        *,
        remote_ids: Iterable[int] | _Array,
        local_ids: Iterable[int] | _Array,
        block_bytes: int,
        notify: int | None = None,
    ) -> Request[None]: ...
    def write_blocks(
        self,
        local: _Layers,
        *,
        remote_ids: Iterable[int] | _Array,
        local_ids: Iterable[int] | _Array,
        block_bytes: int,
        notify: int | None = None,
    ) -> Request[None]: ...

@final
class Listener:
    @property
    def address(self) -> tuple[str, int]: ...
    def accept(self) -> Request[Peer]: ...
    def close(self) -> None: ...
    def __enter__(self) -> Self: ...
    def __exit__(self, *_exception: object) -> None: ...

@final
class Received:
    @property
    def tag(self) -> int: ...
    @property
    def nbytes(self) -> int: ...

@final
class Traffic:
    @property
    def path(self) -> str: ...
    @property
    def memory(self) -> str: ...
    @property
    def messages(self) -> int: ...
    @property
    def bytes(self) -> int: ...

@final
class Explanation:
    @property
    def path(self) -> str: ...
    @property
    def ruled_out(self) -> list[tuple[str, str]]: ...

class Truncated(ValueError):
    tag: int
    nbytes: int

class _Driver:
    @property
    def descriptors(self) -> tuple[int, int]: ...
    def drive(self) -> None: ...
