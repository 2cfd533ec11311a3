"""The messages between the driver, which never imports Ray, and the gateway process."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from tuner.runtime.hardware import Hardware


class ArtifactKey(NamedTuple):
    """Identifies a file that a node needs. Equal keys mean equal content."""

    kind: Literal["cache_entry", "weights"]
    name: str  # a cache entry's name, or the SHA-256 of a weights file


@dataclass(frozen=True)
class NodeInfo:
    id: int  # a node whose agent restarts gets a new id
    name: str
    hardware: Hardware


@dataclass(frozen=True)
class ClusterState:
    nodes: tuple[NodeInfo, ...]
    incompatible_nodes: tuple[tuple[str, str], ...]  # pairs of a node's name and the reason


@dataclass(frozen=True)
class RpcRequest:
    """A call to a method of one node's `NodeAgent`."""

    id: int
    node_id: int
    method: str
    arguments: tuple[object, ...]


@dataclass(frozen=True)
class RpcResponse:
    request_id: int
    value: Any = None
    error_message: str | None = None  # the agent raised an exception, for example on a full disk
    is_disconnected: bool = False
