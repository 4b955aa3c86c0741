import os
import random

import pytest
from rig.command import eventually, processes_with

from preflight.plugin.loading import load

PASSIVE = [name for name, probe in load().probes.items() if not probe.slow]
NEVER_MET = (
    "gpus>=3,gpu.memory>=900G,gpu.cc>=20,nvlink,driver>=900,cuda>=99,hpus>=3,hpu.driver>=9,shm>=999T,memory>=999T,"
    "cpus>=9999,hugepages>=1,module:nouveau,pci:1234,kernel>=99,cpu.flag:nosuch,cmd:nosuch,env:NOSUCH,nonempty:nosuch,"
    "ib.ports>=2,python>=4,pkg:nosuch,torch>=9,nccl,mpi,strategy:horovod"
)
MISDEEDS = {
    "hangs": "signal.signal(signal.SIGTERM, signal.SIG_IGN); time.sleep(999)",
    "crashes": "ctypes.string_at(0)",
    "exits": "os._exit(0)",
    "floods": "[os.write(descriptor, b'x' * 99999) for _ in iter(int, 1) for descriptor in (1, 2)]",
    "returns nonsense": "return {'gpus': 8}",
    "fills its facts with nonsense": "return kind(*[float('nan')] * len(kind.__dataclass_fields__))",
}
# A plug-in swaps the code of a built-in probe.
SABOTAGE = """
import sys
from preflight.plugin import Probe

def misbehave(host, facts):
    import ctypes, os, signal, time
    kind = next(kind for kind, name in facts._probe_names.items() if name == {name!r})
    {misdeed}

for module in list(sys.modules.values()):
    if module.__name__.startswith("preflight_probes"):
        for piece in [piece for piece in vars(module).values() if isinstance(piece, Probe)]:
            if piece.name == {name!r}:
                piece.read.__code__ = misbehave.__code__
piece = None
"""


CASES = [(name, misdeed) for name in PASSIVE for misdeed in MISDEEDS]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "misdeed"), CASES if "PREFLIGHT_SEEDS" in os.environ else random.Random(0).sample(CASES, 12)
)
def test_a_broken_probe_passes_nothing_and_blames_nobody(everything, name, misdeed):
    (everything.work / "sabotage.py").write_text(SABOTAGE.format(name=name, misdeed=MISDEEDS[misdeed]))
    everything.configure("plugins = 'sabotage.py'\nthresholds.memlock.min = 0")
    result = everything.run("-r", NEVER_MET, "--timeout", "4" if misdeed in ("hangs", "floods") else "40")
    assert result.status(name) in ("timeout", "crashed", "error")
    assert [item["requirement"] for item in result.report["requirements"] if item["status"] == "met"] == []
    assert set(result.alarms) <= {"probe.failed", "probe.timeout"}
    assert eventually(lambda: not processes_with(everything.folder))
