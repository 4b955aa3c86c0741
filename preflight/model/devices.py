"""How findings and waivers name a device."""

from __future__ import annotations

from typing import NamedTuple


class DeviceId(NamedTuple):
    """The names of one device. Only the label is always known."""

    #: Its short name for people, such as "GPU 1" or "mlx5_0:1".
    label: str
    #: Its PCI address, as sysfs writes it.
    address: str | None = None
    uuid: str | None = None
    #: Its index in the vendor's tool. It can change at a reboot.
    number: int | None = None
    #: Whether it is one of several parts of a card that share an address, as MIG devices are.
    partition: bool = False

    @property
    def key(self) -> str:
        """Its stable identity. The PCI address is preferred, since it is known even when the driver is down."""
        return (self.uuid if self.partition else self.address or self.uuid) or self.label

    @property
    def names(self) -> list[str]:
        """All its names, any of which a waiver may use."""
        number = None if self.number is None else str(self.number)
        return list(dict.fromkeys(filter(None, (self.label, self.address, self.uuid, number))))

    @property
    def title(self) -> str:
        """Its name in messages: GPU 1 (0000:1a:00.0, GPU-...)."""
        details = ", ".join(name for name in (self.address, self.uuid) if name and name != self.label)
        return f"{self.label} ({details})" if details else self.label
