"""A passive run on a staged 8-GPU machine, against starting Python: .venv/bin/python benchmarks/passive.py"""

import subprocess
import sys
import tempfile
from pathlib import Path

from timing import medians, peak_megabytes

# isort: split
from rig.machine import Machine
from rig.packages import add_package, add_torch, link_torch, nccl_library


def staged(folder, **options):
    """Eight H100s among 200 PCI devices, 150 modules, 2,000 log lines, lspci, and a CUDA torch among 200 packages."""
    machine = Machine(folder).add_nvidia(8, nvlinks=18, fabric_state=3, **options)
    for number in range(191):
        machine.add_pci(f"0000:{0x40 + number // 32:02x}:{number % 32:02x}.0", 0x8086, 0x3250, 0x088000)
    for number in range(147):
        machine.load_module(f"module{number}")
    machine.append("/dev/kmsg", "\n".join(f"6,{at},{at},-;pci 0000:40:00.0: enabling device" for at in range(2000)))
    machine.add_tool("lspci")
    site, nccl = machine.add_python(), "nvidia/nccl/lib/libnccl.so.2"
    add_torch(site)
    add_package(site, "nvidia-nccl-cu12", "2.26.2", {nccl: nccl_library(22602)})
    link_torch(site, [site / nccl], "RPATH")
    for number in range(198):
        add_package(site, f"package{number}", "1.0")
    return machine


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        machine = staged(Path(folder))
        options = {"env": machine.env, "cwd": machine.work}
        commands = {
            "python -c pass": [sys.executable, "-c", "pass"],
            "full run": machine.command("-r", "gpus>=8,torch.cuda,nccl"),
            "--only nvidia": machine.command("-r", "gpus>=8", "--only", "nvidia"),
        }
        print(subprocess.check_output([sys.executable, "--version"], text=True), end="")
        seconds = medians(commands, 40, **options)
        for name, command in commands.items():
            ratio, peak = seconds[name] / seconds["python -c pass"], peak_megabytes(command, **options)
            print(f"{name:16}{seconds[name] * 1000:6.0f} ms {ratio:5.1f} times {peak:4.0f} MB")
