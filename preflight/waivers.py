"""A waiver lets a known finding show without counting, for a time."""

from __future__ import annotations

import fnmatch
import re
from typing import NamedTuple

from .report import Finding


class Waiver(NamedTuple):
    id: str
    reason: str
    #: The last day that it holds, in UTC, as YYYY-MM-DD.
    expires: str
    host: str = "*"
    device: str = ""

    def applies_to(self, host: str) -> bool:
        return any(fnmatch.fnmatchcase(name.lower(), self.host.lower()) for name in (host, host.partition(".")[0]))

    def covers(self, finding: Finding) -> bool:
        if finding.id != self.id:
            return False
        # A subject names a device several ways: "GPU 1 (0000:1a:00.0, GPU-…)".
        names = {_canonical(name) for name in re.split(r"[(),]", finding.subject)}
        return not self.device or _canonical(self.device) in names

    def __str__(self) -> str:
        return f"{self.reason} (until {self.expires})"


def _canonical(name: str) -> str:
    """Index `1` for `GPU 1`, and one spelling for the PCI addresses of lspci, sysfs and nvidia-smi."""
    return re.sub(r"^[a-z]+ (?=[0-9]+$)|^0{4,8}:", "", name.strip().lower())
