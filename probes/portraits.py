"""What the collector shows of each kind of accelerator, and what like machines should have in common."""

from __future__ import annotations

from collections.abc import Iterable

from preflight import SIZE, Facts, Portrait, portrait

from .amd import Amd
from .gaudi.reader import Gaudi
from .nvidia.facts import Nvidia
from .nvidia.kernel import NvidiaKernel
from .pci import on_bus
from .system import System

_HOTTEST, _ERRORS = "Hottest device, °C", "Uncorrectable errors"


def _distinct(values: Iterable[object]) -> str | None:
    return ", ".join(sorted({str(value) for value in values if value is not None})) or None


def _kind(facts: Facts, on_pci: str, model: str | None) -> tuple[str, str]:
    """PCI ids name the kind even when the driver is down."""
    cards = on_bus(facts, on_pci)
    ids = _distinct(f"{card.vendor:04x}:{card.device:04x}" for card in cards)
    return ids or model or "", model or _distinct(card.name for card in cards) or ids or ""


def _row(name: str, model: str | None, address: str | None, memory: int | None, **more: object) -> dict[str, str]:
    cells = {"device": name, "model": model, "address": address, "memory": memory and SIZE.show(memory), **more}
    return {title.replace("_", " "): "" if value is None else str(value) for title, value in cells.items()}


def _highest(values: Iterable[int | None]) -> int | None:
    return max((value for value in values if value is not None), default=None)


@portrait
def portray_system(facts: Facts) -> Portrait:
    return Portrait(traits={"kernel": facts[System].kernel})


@portrait
def portray_nvidia(facts: Facts) -> Portrait | None:
    nvidia, kernel = facts.partial(Nvidia), facts.partial(NvidiaKernel)
    gpus = nvidia.gpus if nvidia else []
    if not (gpus or on_bus(facts, "nvidia-gpu")):
        return None
    widths, counts = [gpu.pcie_width for gpu in gpus if gpu.pcie_width], [gpu.ecc_uncorrected for gpu in gpus]
    traits = {
        "driver": (nvidia.driver_version if nvidia else None) or (kernel.version if kernel else None),
        "VBIOS": _distinct(gpu.vbios for gpu in gpus),
        "device count": str(sum(not gpu.lost for gpu in gpus)),
        "link width": f"x{min(widths)}" if widths else None,
    }
    rows = [
        _row(
            *(gpu.label, "does not answer" if gpu.lost else gpu.name, gpu.address, gpu.memory_bytes),
            temperature=gpu.temperature_c and f"{gpu.temperature_c} °C",
            errors=gpu.ecc_uncorrected,
            link=gpu.pcie_width and f"x{gpu.pcie_width}",
            UUID=gpu.uuid,
        )
        for gpu in gpus
    ]
    errors = None if _highest(counts) is None else sum(filter(None, counts))
    gauges = {_HOTTEST: _highest(gpu.temperature_c for gpu in gpus), _ERRORS: errors}
    return Portrait(*_kind(facts, "nvidia-gpu", _distinct(gpu.name for gpu in gpus)), traits, rows, gauges)


@portrait
def portray_amd(facts: Facts) -> Portrait | None:
    amd = facts[Amd]
    if not amd.gpus or on_bus(facts, "nvidia-gpu"):  # beside NVIDIA's, it is the display
        return None
    errors = [sum(gpu.uncorrectable.values()) for gpu in amd.gpus]
    rows = [
        _row(f"GPU {gpu.index}", gpu.name or gpu.gfx_target, gpu.address, gpu.memory_bytes, errors=count, UUID=gpu.uuid)
        for gpu, count in zip(amd.gpus, errors)
    ]
    traits = {"driver": amd.driver_version, "device count": str(len(amd.gpus))}
    return Portrait(
        *_kind(facts, "amd-gpu", _distinct(row["model"] for row in rows)), traits, rows, {_ERRORS: sum(errors)}
    )


@portrait
def portray_gaudi(facts: Facts) -> Portrait | None:
    gaudi = facts[Gaudi]
    if not (gaudi.cards or on_bus(facts, "gaudi")):
        return None
    rows = [
        _row(
            *(f"HPU {card.index}", card.name, card.address, card.memory_bytes),
            temperature=card.temperature_c and f"{card.temperature_c} °C",
            status=card.status,
        )
        for card in gaudi.cards
    ]
    traits = {"driver": gaudi.driver_version, "device count": str(len(gaudi.cards))}
    gauges = {_HOTTEST: _highest(card.temperature_c for card in gaudi.cards)}
    return Portrait(*_kind(facts, "gaudi", _distinct(card.name for card in gaudi.cards)), traits, rows, gauges)
