"""Slow work in the job's interpreter: `import:MODULE`, and the machinery that other proofs share."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple, TypeVar

from preflight import FLAG, Argument, Facts, Host, Reading, Unknown, measure, probe, record

from .._threads import side_by_side
from ..environment import asked
from .interpreter import LEAVE_NO_TRACE, MARK, NO_PYTHON, Interpreter

SLOW_FIX = "run it by hand to see where it stops; on a slow file system, raise --timeout"
_MOST_AT_ONCE = 4  # each may take a gigabyte
# A library that sees these would try to join the job that launched us.
_LAUNCHER_VARIABLE = (
    r"(LOCAL_|GROUP_|ROLE_)?(RANK|WORLD_SIZE)|MASTER_(ADDR|PORT)|TORCHELASTIC_\w+|HOROVOD_(LOCAL_|CROSS_)?(RANK|SIZE)"
    r"|HOROVOD_GLOO_\w+|PMIX?_\w+|OMPI_(COMM_|UNIVERSE|MCA_(ess|orte|pmix))\w*|ORTE_\w+|HYDI_\w+|SLURM_\w+"
)


@record
class Proof:
    works: bool
    #: What was found, or why it does not work.
    text: str
    #: The module that could not be found, if that is why.
    missing: str | None = None


@record
class Proofs:
    results: dict[str, Proof]


@record
class Imports(Proofs):
    pass


P = TypeVar("P", bound=Proofs)


class Attempt(NamedTuple):
    proof: str
    argument: str = ""
    #: For a proof that computes on the CPU: it must not open a GPU context by the way.
    hide_gpus: bool = False


def source_of(host: Host, package_file: str, name: str) -> str:
    """Passed with -c, since running it by path would put our own modules on the job's path."""
    return host.local.read(os.path.join(os.path.dirname(package_file), name)) or ""


def unlaunched(host: Host, facts: Facts) -> Host:
    """The host for a child that must stand alone, and leave its caches in the scratch folder."""
    env = {name: value for name, value in host.env.items() if not re.fullmatch(_LAUNCHER_VARIABLE, name)}
    env.pop("PREFLIGHT_TOKEN", None)
    if facts.scratch:
        caches = (
            "TMPDIR",
            "TRITON_CACHE_DIR",
            "TORCHINDUCTOR_CACHE_DIR",
            "KERAS_HOME",
            "MPLCONFIGDIR",
            "CUDA_CACHE_PATH",
        )
        env = {**dict.fromkeys(caches, facts.scratch), **env, "TMPDIR": facts.scratch}
    return Host(env={**env, **LEAVE_NO_TRACE})


def prove(host: Host, facts: Facts, proofs: P, attempts: Mapping[str, Attempt]) -> Iterator[P]:
    """Each in an interpreter of its own, so that one that crashes or hangs spoils no other."""
    python, source = facts[Interpreter].executable, source_of(host, __file__, "_job_proofs.py")
    alone = unlaunched(host, facts)

    def attempt(key: str) -> Proof:
        proof, argument, hide_gpus = attempts[key]
        env = {} if proof == "import" else {"GLOO_SOCKET_IFNAME": "lo", "PREFLIGHT_STORE": f"{facts.scratch}/{key}"}
        env.update({"CUDA_VISIBLE_DEVICES": "", "HIP_VISIBLE_DEVICES": ""} if hide_gpus else {})
        result = alone.run([str(python), "-c", source, proof, argument], env=env)
        if answer := re.search(f"^{MARK}(.*)", result.stdout, re.MULTILINE):
            return Proof(**json.loads(answer[1]))
        return Proof(False, f"Python {result.ending}: {result.last_words}".removesuffix(": "))

    yield proofs
    for key, result in side_by_side(attempt, list(attempts), at_once=_MOST_AT_ONCE):
        proofs.results[key] = result
        yield proofs


def can_prove(facts: Facts) -> bool:
    return tuple(map(int, (facts[Interpreter].version or "0").split("."))) >= (3, 6)


def must_prove(facts: Facts) -> None:
    if not can_prove(facts):
        version = facts[Interpreter].version or "missing"
        raise Unknown(f"preflight can try things in Python 3.6 and later, and the job's is {version}")


def proof_of(facts: Facts, kind: type[Proofs], key: str) -> Proof:
    """One that finished counts, even if another hung the probe."""
    must_prove(facts)
    proofs = facts.partial(kind)
    return proofs.results[key] if proofs and key in proofs.results else asked(facts[kind].results, key)


@probe(
    "imports",
    Imports,
    needs=(Interpreter,),
    slow=lambda facts: facts.requires("import") and can_prove(facts),
    job_only=True,
    if_stuck=SLOW_FIX,
)
def read_imports(host: Host, facts: Facts) -> Iterator[Imports]:
    """Imports each required module in the job's interpreter."""
    return prove(host, facts, Imports({}), {name: Attempt("import", name) for name in facts.arguments("import")})


def _module_name(typed: str) -> str:
    if not all(part.isidentifier() for part in typed.split(".")):
        raise ValueError("write the name as after `import`, as in import:sklearn; pkg:NAME takes names from PyPI")
    return typed


@measure("import", FLAG, argument=Argument("MODULE", _module_name), slow=True, job_only=True)
def importable(facts: Facts, name: str) -> Reading:
    """A module that the job's Python can import."""
    python = facts[Interpreter].executable
    if python is None:
        return NO_PYTHON
    proof = proof_of(facts, Imports, name)
    if proof.works:
        return Reading(True, proof.text or "importable")
    fix = f"install the package that provides {proof.missing} for {python}"
    return Reading(
        False, "not importable", proof.text, fix if proof.missing else f"see it whole: {python} -c 'import {name}'"
    )
