"""The errors by which NVIDIA's driver tells of a fault in a GPU, an NVLink or an NVSwitch."""

from __future__ import annotations

import re

from preflight import JobError, JobErrors

from ....common._blame import AFTER_GPU_FAULT, BAD_INDEX, GPU_FAILED, RERUN_ELSEWHERE, by_number, environment, job, node
from ..xids import NVLINK_XIDS, XIDS
from .driver import FAILED_STARTS


def _is_fatal_xid(line: str) -> bool:
    numbers = map(int, re.findall(r"\bXid[ =](?:\([^)]*\): )?([0-9]{1,5})\b", line, re.IGNORECASE))
    # An NVLink error says itself whether it is fatal, and is if it has torn a channel down.
    was_fatal = bool(re.search(r"\bFatal\b|caused by previous", line))
    return any(
        (number in XIDS and XIDS[number].category == "fatal") or (number in NVLINK_XIDS and was_fatal)
        for number in numbers
    )


HARDWARE_ERRORS = JobErrors(
    "cudaGetErrorString, cuGetErrorName, nvmlErrorString and nvidia-smi",
    JobError(
        "cuda.ecc",
        (
            "uncorrectable ECC error encountered",
            "cudaErrorECCUncorrectable",
            "CUDA_ERROR_ECC_UNCORRECTABLE",
            "returned error 214",
            *by_number(39, 214),
            "uncorrectable ECC error detected",
            "uncorrectable double bit error",
            "double-bit ECC error was detected",
            "multi-bit ECC error",
        ),
        node(
            "a GPU's memory had an uncorrectable error",
            "rerun the job elsewhere; drain the node, and reset that GPU so that it remaps the row",
            *GPU_FAILED.signs,
            action="reset-gpu",
        ),
        explains=(*AFTER_GPU_FAULT, "*"),
    ),
    JobError(
        "cuda.remap-failed",
        ("Remapping Failure Occurred: Yes", "row remapping failed"),
        GPU_FAILED._replace(text="a GPU could not remap a faulty row of its memory, and needs replacing"),
        process="unaffected",
        explains=(*FAILED_STARTS, *AFTER_GPU_FAULT),
    ),
    JobError(
        "cuda.nvlink",
        (
            *by_number(220),
            "uncorrectable NVLink error detected",
            "cudaErrorNvlinkUncorrectable",
            "CUDA_ERROR_NVLINK_UNCORRECTABLE",
        ),
        node(
            "an NVLink had an uncorrectable error",
            RERUN_ELSEWHERE,
            *GPU_FAILED.signs,
            "nvidia.nvlink-errors",
            action="reset-gpu",
        ),
        explains=AFTER_GPU_FAULT,
    ),
    JobError(
        "cuda.contained",
        (
            "Invalid access of peer GPU memory over nvlink or a hardware error",
            "cudaErrorContained",
            "CUDA_ERROR_CONTAINED",
        ),
        GPU_FAILED,
        job("a rank used the memory of a peer that had ended, or had freed it", "look for the rank that failed first"),
        role="stop",
        meaning="an access to a peer GPU's memory failed",
    ),
    JobError(
        "cuda.gpu-lost",
        (
            "GPU is lost",
            "ERROR_GPU_IS_LOST",
            "NVMLError_GpuIsLost",
            "GPU requires reset",
            "RmInitAdapter failed",
            "GPU requires restart",
            "NVMLError_ResetRequired",
            "ERROR_RESET_REQUIRED",
            "NV_ERR_RESET_REQUIRED",
            "rm_init_adapter failed",
            "fallen off the bus",
            "The NVIDIA probe routine failed",
            "PCI I/O region assigned to your NVIDIA device is invalid",
        ),
        node(
            "the driver has lost a GPU",
            "rerun the job elsewhere; drain the node and reboot it, and have the card inspected if this returns",
            "gpus",
            action="reboot",
        ),
        explains=(*FAILED_STARTS, *AFTER_GPU_FAULT),
    ),
    JobError(
        "cuda.power",
        (
            "because it is insufficiently powered",
            "Insufficient External Power",
            "does not have the necessary power cables connected",
        ),
        GPU_FAILED._replace(text="a GPU lacks power"),
        explains=FAILED_STARTS,
    ),
    JobError(
        "cuda.nvlink-down",
        "P2P is disabled between NVLINK connected GPUs",
        GPU_FAILED._replace(text="two GPUs cannot reach each other over their NVLink"),
        environment("a virtual machine or MIG keeps them apart", "set NCCL_IGNORE_DISABLED_P2P=1"),
        when="hardware issue",
    ),
    JobError(
        "cuda.switch",
        "SXid",
        GPU_FAILED._replace(text="an NVSwitch had a fatal error"),
        when=r"SXid \(.*, Fatal",
        explains=AFTER_GPU_FAULT,
    ),
    JobError(
        "cuda.no-devices",
        "No devices were found",
        GPU_FAILED._replace(text="the driver is loaded, but lists no GPU"),
        environment("the job was given no GPU", "ask for one: --gres=gpu:1, or --gpus all"),
        tell_apart="run nvidia-smi on the host",
        role="vague",
        meaning="nvidia-smi lists no GPU",
    ),
    JobError(
        "cuda.no-handle",
        (
            "Unable to determine the device handle for GPU",
            "error getting device handle for index",
            "nvmlDeviceGetHandleByIndex",
            "nvmlDeviceGetHandleByPciBusId",
            "nvmlDeviceGetP2PStatus",
        ),
        GPU_FAILED,
        explains=(*FAILED_STARTS, *AFTER_GPU_FAULT),
        when="Unknown Error",
    ),
    JobError(
        "cuda.xid",
        "Xid",
        GPU_FAILED._replace(text="the driver logged an Xid that needs a reset or a reboot"),
        when=_is_fatal_xid,
        explains=(*FAILED_STARTS, *AFTER_GPU_FAULT),
    ),
    JobError(
        "cuda.other-xid",
        "NVRM: Xid",
        BAD_INDEX,
        GPU_FAILED,
        role="symptom",
        when=lambda line: not _is_fatal_xid(line),
        meaning="the driver logged an Xid that a job can cause",
    ),
    JobError(
        "cuda.inforom",
        "infoROM is corrupted",
        GPU_FAILED._replace(text="the GPU needs replacing"),
        role="warning",
        meaning="a GPU's infoROM is corrupted, which makes nvidia-smi exit with 14, but seldom stops a job",
    ),
)
