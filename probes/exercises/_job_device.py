"""How the tasks drive each type of device. It runs in the job's interpreter, before the other task files.

A vendor adds a type in a file of its own, which its Family names as `job_file`.
"""

from importlib import import_module
from typing import Any, Dict, List, Optional, Type

torch: Any = import_module("torch")


class Accelerator:
    """One device. This base class drives the CPU."""

    #: torch's device type.
    kind = "cpu"

    def __init__(self, number: Optional[int]) -> None:
        self.device = torch.device(self.kind)
        # Processes run side by side, and a cgroup may leave far fewer CPUs than torch counts.
        torch.set_num_threads(1)

    def load_backend(self) -> None:
        """Makes its backend known to torch.distributed."""

    def launch(self) -> None:
        """Starts the work that has been queued, where that is not automatic."""

    def synchronize(self) -> None:
        """Waits until its work is done."""

    def pinned(self, tensor: Any) -> Any:
        return tensor

    def precisions(self) -> List[str]:
        return ["float32", "float64"]

    def use(self, precision: str) -> Any:
        """Prepares for products in this precision, and returns its dtype."""
        return getattr(torch, precision)


class Gpu(Accelerator):
    """A CUDA or ROCm GPU. torch calls both cuda."""

    kind = "cuda"

    def __init__(self, number: Optional[int]) -> None:
        torch.cuda.set_device(number)
        super().__init__(number)
        self.device = torch.device(self.kind, number)

    def synchronize(self) -> None:
        torch.cuda.synchronize()

    def pinned(self, tensor: Any) -> Any:
        return tensor.pin_memory()

    def precisions(self) -> List[str]:
        names = ["float32", "float64"]
        capability = tuple(torch.cuda.get_device_capability())
        if torch.version.hip or capability >= (5, 3):
            names.append("float16")
        if torch.version.hip or capability >= (8, 0):
            names.append("bfloat16")
        if not torch.version.hip and capability >= (8, 0):
            names.append("tf32")
        return names

    def use(self, precision: str) -> Any:
        # Whether float32 means TF32 is a setting, whose default has changed.
        matmul = getattr(torch.backends.cuda, "matmul", None)
        if matmul is not None:
            matmul.allow_tf32 = precision == "tf32"
        return torch.float32 if precision == "tf32" else getattr(torch, precision)


ACCELERATORS: Dict[str, Type[Accelerator]] = {Accelerator.kind: Accelerator, Gpu.kind: Gpu}
