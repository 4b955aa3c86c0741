"""The one place where the tasks tell CUDA, ROCm, HPU and CPU apart. It runs in the job's interpreter."""

import os
from importlib import import_module
from typing import Any, List, Optional

torch: Any = import_module("torch")


class Accelerator:
    """`kind` is cuda (which ROCm answers to as well), hpu or cpu."""

    def __init__(self, kind: str, number: Optional[int]) -> None:
        self.kind = kind
        if kind == "hpu":
            if number is not None:
                os.environ["HLS_MODULE_ID"] = str(number)
            self.habana = import_module("habana_frameworks.torch.core")
        if kind == "cuda":
            torch.cuda.set_device(number)
        self.device = torch.device(kind, number) if kind == "cuda" else torch.device(kind)
        # Processes run side by side, and a cgroup may leave far fewer CPUs than torch counts.
        torch.set_num_threads(1)

    def launch(self) -> None:
        """Gaudi's lazy mode only records work, and would drop what is overwritten before this."""
        if self.kind == "hpu":
            self.habana.mark_step()

    def synchronize(self) -> None:
        self.launch()
        if self.kind == "cuda":
            torch.cuda.synchronize()
        elif self.kind == "hpu":
            import_module("habana_frameworks.torch.hpu").synchronize()

    def pinned(self, tensor: Any) -> Any:
        return tensor.pin_memory() if self.kind == "cuda" else tensor

    def precisions(self) -> List[str]:
        if self.kind != "cuda":
            return ["float32", "bfloat16" if self.kind == "hpu" else "float64"]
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
        """The dtype for a precision. Whether float32 means TF32 is a setting, whose default has changed."""
        matmul = getattr(torch.backends.cuda, "matmul", None)
        if self.kind == "cuda" and matmul is not None:
            matmul.allow_tf32 = precision == "tf32"
        return torch.float32 if precision == "tf32" else getattr(torch, precision)
