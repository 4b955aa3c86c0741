"""NCCL: the library that the job would load, and its settings."""

from __future__ import annotations

import re
from collections.abc import Iterator

from preflight import VERSION, Facts, Host, Reading, Unknown, measure, probe, record, summary

from .environment import without_secrets
from .python.interpreter import Interpreter
from .python.libraries import Libraries, nccl_version
from .python.proofs import SLOW_FIX, Attempt, Proofs, can_prove, proof_of, prove
from .python.torch_build import Torch

_INSTALL = "install a CUDA build of torch, which brings NCCL, or the libnccl2 package"


@record
class Nccl:
    library: str | None
    version: str | None
    #: torch holds its own copy, or has none; only importing it tells.
    inside_torch: bool
    settings: dict[str, str]


@record
class TorchNccl(Proofs):
    pass


def read_settings(host: Host) -> dict[str, str]:
    """The environment outranks the user's file, which outranks the machine's. NCCL trims nothing."""
    own = host.env.get("NCCL_CONF_FILE") or f"{host.env.get('HOME', '')}/.nccl.conf"
    settings: dict[str, str] = {}
    for path in ("/etc/nccl.conf", own):
        settings.update(reversed(re.findall(r"^(NCCL_\w+)=(.*)", host.local.read(path) or "", re.MULTILINE)))
    settings.update({name: value for name, value in host.env.items() if name.startswith("NCCL_")})
    return without_secrets(settings)


def select(setting: str, names: list[str]) -> list[str]:
    """NCCL's lists: prefixes, where a leading ^ excludes and then = asks for exact names. A name may end in :PORT."""
    exclude, entries = setting.startswith("^"), setting.removeprefix("^")
    exact, entries = entries.startswith("="), entries.removeprefix("=")

    def matches(entry: str, name: str) -> bool:
        (prefix, wanted_port), (device, port) = ([*text.split(":"), ""][:2] for text in (entry, name))
        same_port = not (wanted_port.isdecimal() and port) or wanted_port == port
        return same_port and (device == prefix if exact else device.startswith(prefix))

    listed = [entry for entry in entries.split(",") if entry]
    return [name for name in names if not listed or any(matches(entry, name) for entry in listed) != exclude]


@probe(
    "nccl",
    Nccl,
    light=True,
    needs=(Libraries,),
    absent=lambda nccl: not (nccl.library or nccl.inside_torch),
    job_only=True,
)
def read_nccl(host: Host, facts: Facts) -> Nccl:
    """The NCCL that the job would load, its version and its settings."""
    library = facts[Libraries].by_name["NCCL"]
    return Nccl(library.path, library.version, library.inside_torch, read_settings(host))


def _only_torch_knows(facts: Facts) -> bool:
    nccl, torch = facts[Nccl], facts[Torch]
    return not nccl.version and bool(nccl.inside_torch or torch.cuda or torch.hip)


@probe(
    "nccl.torch",
    TorchNccl,
    needs=(Interpreter, Nccl),
    slow=lambda facts: facts.requires("nccl") and _only_torch_knows(facts) and can_prove(facts),
    job_only=True,
    if_stuck=SLOW_FIX,
)
def read_torch_nccl(host: Host, facts: Facts) -> Iterator[TorchNccl]:
    """Asks the job's torch for the NCCL that is linked into it."""
    return prove(host, facts, TorchNccl({}), {"nccl": Attempt("torch_nccl", hide_gpus=True)})


@measure("nccl", VERSION, job_only=True, baseline=True)
def nccl(facts: Facts, _: str) -> Reading:
    """The version of the NCCL that the job would load."""
    found = facts[Nccl]
    if found.version:
        return Reading(
            found.version, f"{{}} at {found.library}", fix="install a torch, or an nvidia-nccl, that is newer"
        )
    if _only_torch_knows(facts):
        proof = proof_of(facts, TorchNccl, "nccl")
        if not proof.works:
            return Reading(None, cause=proof.text, fix=_INSTALL)
        version = nccl_version(int(proof.text)) if proof.text.isdecimal() else proof.text
        return Reading(version, "{} inside torch", fix="install a newer torch")
    if found.library:
        raise Unknown(f"{found.library} cannot be loaded, or does not tell its version")
    return Reading(None, cause="no libnccl.so.2 is among the job's packages or on the loader's path", fix=_INSTALL)


@summary("python", 52)
def describe_nccl(facts: Facts) -> str:
    version = facts[Nccl].version
    return f"NCCL {version}" if version else ""
