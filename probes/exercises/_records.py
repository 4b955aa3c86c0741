"""The facts of the all-reduce exercise. A node is a process that the launcher started, known by its rank there."""

from __future__ import annotations

import signal
from dataclasses import dataclass, field


@dataclass
class Member:
    """What a node says of itself when it arrives."""

    node: int
    name: str
    #: For each backend that it was asked for, the devices that it could put a rank on.
    devices: dict[str, list[str]]
    versions: dict[str, str]
    failures: list[str]
    warnings: list[str]
    keep_going: bool


@dataclass
class Trial:
    """One all-reduce among some nodes."""

    nodes: list[int]
    ranks: int
    #: One of ENDINGS.
    ending: str
    seconds: float
    #: What went wrong, and the node that saw it most directly.
    trouble: str = ""
    witness: int = 0
    size_bytes: int = 0
    busbw_bytes_per_second: int = 0
    #: From NCCL's debug log.
    nccl_warnings: list[str] = field(default_factory=list)
    nccl_transports: list[str] = field(default_factory=list)
    #: For a rank that did not finish: whether it was past device start-up, and its exit code if it died.
    connecting: bool | None = None
    exit_code: int | None = None

    def __post_init__(self) -> None:
        """Fills the last two fields of a trial from 0.1.0, which had them only in its wording."""
        if self.trouble and self.connecting is None:
            self.connecting = "device start-up" not in self.trouble
            self.exit_code = -signal.SIGBUS if self.ending == "died" and "SIGBUS" in self.trouble else None


#: From the most informative to the least. `unfinished` met the deadline before it could count as hung.
ENDINGS = ("died", "wrong", "failed", "hung", "unfinished", "ok")


@dataclass
class Allreduce:
    """The nodes, and the all-reduces among them, as this node saw them."""

    VOLATILE = ("trials", "members", "names", "node", "lost")

    node: int
    names: list[str]
    members: list[Member] = field(default_factory=list)
    #: Nodes that arrived, and later stopped answering.
    lost: list[int] = field(default_factory=list)
    #: Why this node could not meet the others, or lost touch with them.
    isolation: str = ""
    #: Why torch did not load.
    error: str = ""
    #: For each backend: the trial of all nodes, then those that narrowed a fault down.
    trials: dict[str, list[Trial]] = field(default_factory=dict)

    @property
    def missing(self) -> list[int]:
        return sorted(set(range(len(self.names))) - {member.node for member in self.members}) if self.members else []

    def shares(self, backend: str) -> dict[int, list[int]]:
        """Returns for each node which of its `devices` get a rank. A device that several see goes to one of them."""
        holders: dict[tuple[str, str], list[tuple[int, int]]] = {}
        for member in self.members:
            for place, device in enumerate(member.devices.get(backend, [])):
                holders.setdefault((member.name, device), []).append((member.node, place))
        shares: dict[int, list[int]] = {member.node: [] for member in self.members}
        for candidates in holders.values():
            node, place = min(candidates, key=lambda candidate: len(shares[candidate[0]]))
            shares[node].append(place)
        return shares

    @property
    def reporter(self) -> str:
        """The node that prints the verdict in this one's place."""
        in_touch = self.node and self.members and not self.isolation and 0 not in self.missing + self.lost
        return self.names[0] if in_touch else ""
