"""AMD GPUs, through the kernel's KFD topology."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping

from preflight import (
    Facts,
    Fault,
    Host,
    Observation,
    Reading,
    Severity,
    Unknown,
    detects,
    plural,
    probe,
    record,
    whole_number,
)

from ._devices import Device, Inventory, title
from .environment import variables
from .nvidia.inventory import is_present as nvidia_is_present
from .pci import PciDevice, on_bus
from .python.torch_build import Torch
from .system import container

_TOPOLOGIES = ("/sys/class/kfd/kfd/topology/nodes", "/sys/devices/virtual/kfd/kfd/topology/nodes")
# MI25 to MI250, which share their PCI class with some integrated Radeons. Later ones have a class of their own.
_INSTINCT_IDS = (range(0x6860, 0x686D), range(0x66A0, 0x66A2), range(0x7388, 0x7390), range(0x7408, 0x7411))
_PASS_IN = "start the container with --device /dev/kfd --device /dev/dri; in a pod, set a limit for amd.com/gpu"

NOT_LOADED = Fault(
    "amd.module-not-loaded",
    "node",
    "fail",
    "An AMD accelerator is on the bus, but amdgpu has not taken it.",
    "on the host: modprobe amdgpu, and read dmesg if that does not help",
    errors=("ROCk module is NOT loaded",),
    explains=("gpus", "driver", "module:amdgpu"),
)
UNLISTED = Fault(
    "amd.gpu-unlisted",
    "node",
    "fail",
    "amdgpu has taken an accelerator, but its compute driver KFD does not list it, and nothing hides it on purpose.",
    "read dmesg for amdgpu and kfd lines; reload the driver, or power-cycle the node",
    explains=("gpus",),
)
NO_ACCESS = Fault(
    "amd.no-access",
    "job",
    "warn",
    "/dev/kfd or the GPUs' render nodes are missing here, or closed to this user. rocm-smi works without them.",
    "join the group that owns them; in Docker, --group-add with its number",
    errors=("Unable to open /dev/kfd read-write: Permission denied", "No HIP GPUs are available"),
    explains=("gpus",),
)
MASK = Fault(
    "amd.mask-invalid",
    "job",
    "warn",
    "ROCR_VISIBLE_DEVICES, HIP_VISIBLE_DEVICES or CUDA_VISIBLE_DEVICES is empty, or has an entry that names no GPU "
    "and ends the list. HIP's indices count within what ROCR_VISIBLE_DEVICES leaves.",
    "correct or unset the variable",
    errors=("No HIP GPUs are available", "hipErrorNoDevice"),
    explains=("gpus",),
)
RAS = Fault(
    "amd.ras-errors",
    "node",
    "fail",
    "The GPU has counted uncorrectable errors since the driver loaded.",
    "drain the node and reset the GPU or reboot; replace it if they return",
    touches=("gpus",),
)


@record
class AmdGpu:
    KEY = "address"
    VOLATILE = ("used_bytes", "pids")

    index: int
    address: str
    uuid: str | None
    name: str | None
    gfx_target: str | None
    memory_bytes: int | None
    used_bytes: int | None
    pids: list[int]
    #: By block, such as umc.
    uncorrectable: dict[str, int]
    render_node_usable: bool

    @property
    def title(self) -> str:
        return title(f"GPU {self.index}", self.address, self.uuid)


@record
class Amd:
    gpus: list[AmdGpu]
    #: KFD nodes whose properties a device cgroup hides.
    hidden: int = 0
    driver_version: str | None = None
    #: usable, denied or missing.
    kfd: str = "missing"
    kfd_group: int | None = None


def gfx_name(version: int) -> str:
    return f"gfx{version // 10000}{version // 100 % 100:x}{version % 100:x}"


@probe("amd", Amd, light=True, absent=lambda amd: not amd.gpus and not amd.hidden)
def read_amd(host: Host, facts: Facts) -> Amd:
    """AMD GPUs, their memory and RAS errors, and access to /dev/kfd."""
    topology = next(filter(host.exists, _TOPOLOGIES), None)
    if topology is None:
        return Amd([])
    amd = Amd([], driver_version=host.read("/sys/module/amdgpu/version"))
    if host.exists("/dev/kfd"):
        amd.kfd, amd.kfd_group = (
            "usable" if host.may_use("/dev/kfd") else "denied",
            os.stat(host.path("/dev/kfd")).st_gid,
        )
    for node in sorted(filter(str.isdecimal, host.entries(topology)), key=int):
        fields = host.read_fields(f"{topology}/{node}/properties", None)
        properties = {name: number for name, text in fields.items() if (number := whole_number(text)) is not None}
        amd.hidden += not properties
        if properties.get("simd_count"):
            amd.gpus.append(_read_gpu(host, f"{topology}/{node}", properties, len(amd.gpus)))
    return amd


def _read_gpu(host: Host, node: str, properties: dict[str, int], index: int) -> AmdGpu:
    location, minor = properties.get("location_id", 0), properties.get("drm_render_minor", 0)
    address = f"{properties.get('domain', 0):04x}:{location >> 8:02x}:{location >> 3 & 0x1F:02x}.{location & 7}"
    # A partition of an MI300 takes the function number, and has no PCI device of its own.
    folders = [f"/sys/class/drm/renderD{minor}/device", f"/sys/bus/pci/devices/{address[:-1]}0"]
    card = next((folder for folder in folders if host.exists(f"{folder}/mem_info_vram_total")), folders[0])
    bank = host.read_fields(f"{node}/mem_banks/0/properties", None).get("size_in_bytes", "")
    counters = [name for name in host.entries(f"{card}/ras") if name.endswith("_err_count")]
    errors = {
        name.removesuffix("_err_count"): host.read_fields(f"{card}/ras/{name}").get("ue", "") for name in counters
    }
    gpu_id, processes = host.read(f"{node}/gpu_id"), "/sys/class/kfd/kfd/proc"
    return AmdGpu(
        index,
        address,
        f"GPU-{properties['unique_id']:016x}" if properties.get("unique_id") else None,
        host.read(f"{card}/product_name") or None,
        gfx_name(properties["gfx_target_version"]) if properties.get("gfx_target_version") else None,
        whole_number(bank) or host.read_int(f"{card}/mem_info_vram_total"),
        host.read_int(f"{card}/mem_info_vram_used"),
        [int(pid) for pid in host.entries(processes) if host.read_int(f"{processes}/{pid}/vram_{gpu_id}")],
        {block: count for block, text in errors.items() if (count := whole_number(text) or 0) > 0},
        host.may_use(f"/dev/dri/renderD{minor}"),
    )


def instincts(facts: Facts) -> list[PciDevice]:
    """The cards that are there to compute. A Radeon may be only a display."""
    cards = [card for card in on_bus(facts, "amd-gpu") if not card.passed_through]
    return [card for card in cards if card.class_code >> 16 == 0x12 or any(card.device in ids for ids in _INSTINCT_IDS)]


def is_present(facts: Facts) -> bool:
    amd = facts.partial(Amd)
    return bool(instincts(facts) or (amd and (amd.gpus or amd.hidden)))


def is_counted(facts: Facts) -> bool:
    """`gpus` counts one vendor: that of the job's torch, else NVIDIA if it is present, else AMD."""
    torch = None if facts.node else facts.partial(Torch)
    if torch and (torch.hip or torch.cuda):
        return bool(torch.hip)
    return is_present(facts) and not nvidia_is_present(facts)


def _apply_masks(gpus: list[AmdGpu], env: Mapping[str, str]) -> tuple[list[AmdGpu], str]:
    """The GPUs that are left, and what is wrong with a mask."""
    problem = ""
    hip = "HIP_VISIBLE_DEVICES" if "HIP_VISIBLE_DEVICES" in env else "CUDA_VISIBLE_DEVICES"
    for name in (name for name in ("ROCR_VISIBLE_DEVICES", hip) if name in env):
        chosen: list[AmdGpu] = []
        for entry in (entry.strip() for entry in env[name].split(",")):
            if entry.upper().startswith("GPU-"):
                matches = [gpu for gpu in gpus if (gpu.uuid or "").lower().startswith(entry.lower())]
            else:
                matches = gpus[int(entry) : int(entry) + 1] if re.fullmatch("[0-9]{1,9}", entry) else []
            if len(matches) != 1 or matches[0] in chosen:
                if entry not in ("", "-1"):
                    problem = problem or f"{name}={env[name]}: {entry!r} names no further GPU, and ends the list"
                elif not chosen:
                    problem = problem or f"{name}={env[name]!r} hides every GPU"
                break
            chosen += matches
        gpus = chosen
    return gpus, problem


def _accessible(amd: Amd) -> list[AmdGpu]:
    return [gpu for gpu in amd.gpus if gpu.render_node_usable and amd.kfd == "usable"]


def visible_gpus(facts: Facts) -> list[AmdGpu]:
    return facts[Amd].gpus if facts.node else _apply_masks(_accessible(facts[Amd]), variables(facts))[0]


def inventory(facts: Facts) -> Inventory:
    amd, visible = facts[Amd], visible_gpus(facts)
    names = {card.address: card.name for card in on_bus(facts, "amd-gpu")}
    devices = [
        Device(
            f"GPU {gpu.index}",
            gpu.title,
            gpu.name or names.get(gpu.address) or gpu.gfx_target,
            gpu.memory_bytes,
            gpu.used_bytes,
            None if gpu.memory_bytes is None or gpu.used_bytes is None else max(gpu.memory_bytes - gpu.used_bytes, 0),
            [f"pid {pid}" for pid in gpu.pids],
            gpu.gfx_target,
            nvlinks=0,
            number=number,
        )
        for number, gpu in enumerate(visible)
    ]
    total = len(amd.gpus) + amd.hidden
    if len(visible) < len(_accessible(amd)):
        masks = [f"{name}={value}" for name, value in variables(facts).items() if name.endswith("_VISIBLE_DEVICES")]
        cause, fix = (
            f"{' with '.join(masks)} leaves {len(visible)} of {plural(total, 'GPU')}",
            "widen or unset the mask",
        )
    elif len(visible) < total:
        cause, fix = f"this job was given {len(visible)} of the machine's {total} GPUs", "request more GPUs"
    else:
        cause, fix = f"this machine has {plural(total, 'AMD GPU')}", "send the job to a machine with more GPUs"
    return Inventory(devices, len(names), cause, fix)


def driver_version(facts: Facts) -> Reading:
    amd = facts[Amd]
    if amd.gpus and not amd.driver_version:
        raise Unknown("amdgpu is the kernel's own, and has no version; require kernel instead")
    return Reading(amd.driver_version, fix="upgrade amdgpu on the host")


@detects(NOT_LOADED, NO_ACCESS, MASK, RAS)
def check_amd(facts: Facts) -> Iterator[Observation]:
    amd, counted = facts[Amd], is_counted(facts)
    if unbound := [card.address for card in instincts(facts) if card.driver is None]:
        summary = f"amdgpu has not taken {plural(len(unbound), 'AMD GPU')} on the PCI bus"
        yield NOT_LOADED.seen(summary, ", ".join(unbound), out_of_reach=not counted)
    for gpu in amd.gpus:
        if gpu.uncorrectable:
            counts = ", ".join(f"{count} in {block}" for block, count in gpu.uncorrectable.items())
            hidden = not counted or gpu not in visible_gpus(facts)
            yield RAS.seen(
                f"{gpu.title} has had uncorrectable errors: {counts}", subject=gpu.title, out_of_reach=hidden
            )
    if not amd.gpus or not counted:
        return
    torch = facts.partial(Torch)
    severity: Severity | None = None if torch and torch.hip else "info"  # any desktop with a Radeon has KFD
    if amd.kfd == "denied":
        fix = f"join group {amd.kfd_group}, which owns it; in Docker, --group-add {amd.kfd_group}"
        yield NO_ACCESS.seen("this user may not open /dev/kfd", fix=fix, severity=severity)
    elif not _accessible(amd):
        what = "/dev/kfd is missing" if amd.kfd == "missing" else "no GPU's node in /dev/dri can be opened"
        yield NO_ACCESS.seen(what, fix=_PASS_IN if container(facts) else "", severity=severity)
    elif problem := _apply_masks(_accessible(amd), variables(facts))[1]:
        # With other requirements alone, this is a CPU job that hid the GPUs on purpose.
        yield MASK.seen(problem, severity="info" if facts.required and "hides every" in problem else None)


@detects(UNLISTED)
def check_every_card_is_listed(facts: Facts) -> Iterator[Observation]:
    amd, driven = facts[Amd], [card.address for card in instincts(facts) if card.driver == "amdgpu"]
    if amd.hidden or (container(facts) and not amd.gpus):
        if facts.node and driven and not amd.gpus:
            raise Unknown("the health of the AMD GPUs: KFD shows none of them here")
        return
    listed = {gpu.address[:-1] for gpu in amd.gpus}  # partitions differ in the function
    for address in driven:
        if address[:-1] not in listed:
            severity: Severity | None = "warn" if amd.gpus and facts.required and not facts.node else None
            summary = f"the GPU at {address} is on the PCI bus, but KFD does not list it"
            yield UNLISTED.seen(summary, subject=address, severity=severity, out_of_reach=not is_counted(facts))
