"""How the exercises drive a Gaudi card. It runs in the job's interpreter, after exercises/_job_device.py."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, List, Optional

if TYPE_CHECKING:
    from ...exercises._job_device import ACCELERATORS, Accelerator


class Hpu(Accelerator):
    kind = "hpu"

    def __init__(self, number: Optional[int]) -> None:
        if number is not None:
            os.environ["HLS_MODULE_ID"] = str(number)
        self.habana = import_module("habana_frameworks.torch.core")
        super().__init__(number)

    def load_backend(self) -> None:
        import_module("habana_frameworks.torch.distributed.hccl")

    def launch(self) -> None:
        """Runs the work that lazy mode has queued. Without this, it would drop work whose result is overwritten."""
        self.habana.mark_step()

    def synchronize(self) -> None:
        self.launch()
        import_module("habana_frameworks.torch.hpu").synchronize()

    def precisions(self) -> List[str]:
        return ["float32", "bfloat16"]


ACCELERATORS[Hpu.kind] = Hpu
