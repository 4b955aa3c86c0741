"""The `hpus` and `hpu.*` requirements, and Gaudi's faults."""

from __future__ import annotations

from collections.abc import Iterator

from preflight import (
    COUNT,
    FLAG,
    SIZE,
    VERSION,
    Facts,
    Fault,
    Observation,
    Reading,
    Severity,
    detects,
    measure,
    plural,
    summary,
    version_numbers,
)

from .._devices import Device, Inventory, is_idle, overview, use_in_words
from ..environment import variables
from ..modules import loaded
from ..pci import on_bus
from ..python.interpreter import packages
from ..system import container
from .reader import Card, Gaudi

_HPUS = ("hpus",)
_BROKEN = ("disabled", "needs reset", "malfunction")
_PASS_IN = "start the container with --runtime=habana -e HABANA_VISIBLE_DEVICES=all; in a pod, ask for habana.ai/gaudi"

NOT_LOADED = Fault(
    "gaudi.module-not-loaded",
    "node",
    "fail",
    "Gaudi cards are on the bus, but the habanalabs module is not loaded.",
    "on the host: modprobe habanalabs; if it is not found, install habanalabs-dkms",
    errors=("habanalabs driver is not loaded or no AIPs available",),
    explains=(*_HPUS, "hpu.driver", "module:habanalabs"),
)
UNLISTED = Fault(
    "gaudi.card-unlisted",
    "node",
    "fail",
    "The driver is loaded, but has not brought up a card that is on the bus.",
    "read dmesg for habanalabs lines; reload the driver, or power-cycle the node",
    explains=_HPUS,
)
BAD_STATUS = Fault(
    "gaudi.device-status",
    "node",
    "fail",
    "The driver has disabled a card, or says that it needs a reset. A card that is in reset only warns: that "
    "passes, and follows every job.",
    "drain the node, and reset the card (hl-smi -r -i ADDRESS) or reload the driver",
    explains=_HPUS,
)
NO_ACCESS = Fault(
    "gaudi.no-access",
    "job",
    "warn",
    "The machine has working Gaudi cards, but their device nodes are missing here, or closed to this user.",
    _PASS_IN,
    errors=("no AIPs available",),
    explains=_HPUS,
)
MASK = Fault(
    "gaudi.mask-invalid",
    "job",
    "warn",
    "HABANA_VISIBLE_MODULES or HABANA_VISIBLE_DEVICES names a card that is not here. The first takes module ids, "
    "which are stable; the second takes indices, which can change at a reboot.",
    "correct or unset it; hl-smi -Q index,module_id -f csv shows both",
    explains=_HPUS,
)
BUSY = Fault(
    "gaudi.busy",
    "job",
    "warn",
    "A Gaudi card serves one process at a time, and another holds this one.",
    "stop the process that holds it (hl-smi as root on the host lists it), or give each job its own cards",
    errors=("Device acquire failed",),
    explains=(*_HPUS, "hpu.idle"),
)
PORT_DOWN = Fault(
    "gaudi.port-down",
    "node",
    "warn",
    "A port between two cards of this machine is down, which stalls HCCL. External ports without a cable are "
    "not counted.",
    "reload the driver; if the port stays down, have the board inspected",
)
RELEASE = Fault(
    "gaudi.release-mismatch",
    "job",
    "warn",
    "The job's Gaudi software and the host's driver come from different releases.",
    "use the image of the driver's release, or upgrade the driver",
)


def _masked(cards: list[Card], facts: Facts) -> tuple[list[Card], list[str], str]:
    """The cards that the masks leave, the masks that hid some, and what is wrong with one."""
    env, hiding, problem = variables(facts), [], ""
    for name, attribute in (("HABANA_VISIBLE_DEVICES", "index"), ("HABANA_VISIBLE_MODULES", "module_id")):
        entries = {entry.strip() for entry in env.get(name, "").split(",")} - {""}
        ids = {str(getattr(card, attribute)) for card in cards}
        # The container runtime has applied that one already, and the cards may have new indices since.
        applied = attribute == "index" and container(facts) and len(entries) == len(cards)
        if not entries or entries == {"all"} or applied or ids == {"None"}:
            continue
        if unknown := sorted(entries - ids - {"none", "void"}):
            problem = f"{name}={env[name]}: no card here has the {attribute.replace('_', ' ')} {', '.join(unknown)}"
        kept = [card for card in cards if str(getattr(card, attribute)) in entries]
        hiding += [f"{name}={env[name]}"] if len(kept) < len(cards) else []
        cards = kept
    return cards, hiding, problem


def visible_cards(facts: Facts) -> list[Card]:
    cards = facts[Gaudi].cards
    return cards if facts.node else _masked([card for card in cards if card.reachable], facts)[0]


def is_present(facts: Facts) -> bool:
    gaudi = facts.partial(Gaudi)
    return bool(gaudi and gaudi.cards) or any(not card.passed_through for card in on_bus(facts, "gaudi"))


def _is_broken(card: Card) -> bool:
    return (card.status or "").lower() in _BROKEN


def _device(card: Card, facts: Facts) -> Device:
    device = Device(
        f"HPU {card.index}", card.title, card.name, card.memory_bytes, card.used_bytes, number=card.module_id
    )
    return device._replace(closed=not facts.node and is_idle(device, facts) is False)


def inventory(facts: Facts) -> Inventory:
    cards, visible, bus = facts[Gaudi].cards, visible_cards(facts), len(on_bus(facts, "gaudi"))
    hiding = [] if facts.node else _masked([card for card in cards if card.reachable], facts)[1]
    total = max(len(cards), bus)
    if hiding:
        cause, fix = f"{' with '.join(hiding)} leaves {len(visible)} of {plural(total, 'card')}", "widen or unset it"
    elif len(visible) < total:
        cause, fix = f"this job was given {len(visible)} of the machine's {plural(total, 'card')}", _PASS_IN
    else:
        cause = f"this machine has {plural(total, 'Gaudi card') if total else 'no Gaudi card'}"
        fix = "send the job to a machine with enough Gaudi cards"
    return Inventory([_device(card, facts) for card in visible if not _is_broken(card)], bus, cause, fix)


@measure("hpus", COUNT, baseline=True)
def hpus(facts: Facts, _: str) -> Reading:
    """Gaudi cards that this process could acquire."""
    return inventory(facts).usable()


@measure("hpu.memory", SIZE, uses=_HPUS, baseline=True)
def hpu_memory(facts: Facts, _: str) -> Reading:
    """The memory of every visible Gaudi card."""
    return inventory(facts).each("hpus", "the memory", lambda device: device.memory_bytes, "use a newer Gaudi")


@measure("hpu.idle", FLAG, uses=_HPUS)
def hpu_idle(facts: Facts, _: str) -> Reading:
    """No visible Gaudi card is in use."""
    return inventory(facts).idle("hpus", facts, BUSY.fix)


@measure("hpu.driver", VERSION, baseline=True)
def hpu_driver(facts: Facts, _: str) -> Reading:
    """The version of the habanalabs driver."""
    version = facts[Gaudi].driver_version
    return inventory(facts).each("hpus", "the version", lambda _: version, "upgrade habanalabs-dkms on the host")


@detects(NOT_LOADED, UNLISTED, NO_ACCESS, MASK)
def check_access(facts: Facts) -> Iterator[Observation]:
    gaudi = facts[Gaudi]
    bus = [card for card in on_bus(facts, "gaudi") if not card.passed_through]
    reachable = [card for card in gaudi.cards if card.reachable]
    known = {card.address for card in gaudi.cards}
    if bus and not gaudi.cards and not loaded(facts, "habanalabs") and not any(card.driver for card in bus):
        yield NOT_LOADED.seen(f"habanalabs is not loaded, with {plural(len(bus), 'Gaudi card')} on the PCI bus")
        return
    for card in bus:
        # Without sysfs, a container's hl-smi lists only the cards that it was given.
        if card.address not in known and None not in known and not (card.driver and container(facts)):
            summary = f"the Gaudi card at {card.address} is on the PCI bus, but the driver does not list it"
            severity: Severity | None = "warn" if reachable and facts.required and not facts.node else None
            yield UNLISTED.seen(summary, subject=card.address, severity=severity)
    if gaudi.cards and not reachable:
        summary = f"none of the machine's {plural(len(gaudi.cards), 'Gaudi card')} can be opened here"
        fix = "" if container(facts) else "check the permissions of /dev/accel/* or /dev/hl*"
        yield NO_ACCESS.seen(summary, gaudi.tool_error or "", fix=fix, severity="info" if facts.required else None)
    elif reachable and (problem := _masked(reachable, facts)[2]):
        yield MASK.seen(problem)


@detects(BAD_STATUS, BUSY, PORT_DOWN)
def check_cards(facts: Facts) -> Iterator[Observation]:
    visible = visible_cards(facts)
    for card in facts[Gaudi].cards:
        name, hidden = card.title, card not in visible
        if _is_broken(card):
            yield BAD_STATUS.seen(f"{name} has the status {card.status}", subject=name, out_of_reach=hidden)
        elif (card.status or "operational").lower() != "operational":
            summary = f"{name} has the status {card.status}, which should pass shortly"
            yield BAD_STATUS.seen(summary, subject=name, fix="wait, and try again", severity="warn", out_of_reach=True)
        elif card.internal_ports_down:
            ports = ", ".join(map(str, card.internal_ports_down))
            yield PORT_DOWN.seen(f"{name} has internal ports down: {ports}", subject=name)
        if not hidden and is_idle(device := _device(card, facts), facts) is False:
            severity: Severity | None = None if facts.requires("hpus") else "info"
            yield BUSY.seen(
                f"{name} is held by another process: {use_in_words(device)}", subject=name, severity=severity
            )


@detects(RELEASE)
def check_release(facts: Facts) -> Iterator[Observation]:
    driver, software = facts[Gaudi].driver_version, packages(facts).get("habana-torch-plugin")
    if driver and software and version_numbers(driver)[:2] != version_numbers(software)[:2]:
        yield RELEASE.seen(f"habana-torch-plugin is {software}, but the driver is {driver}")


@summary("hpus", 20)
def describe_hpus(facts: Facts) -> str:
    found = inventory(facts)
    return overview(found.devices) or (f"none usable, {found.on_bus} on the PCI bus" if found.on_bus else "")


@summary("driver", 31)
def describe_driver(facts: Facts) -> str:
    version = facts[Gaudi].driver_version
    return f"habanalabs {version}" if version else ""
