"""A GPU's memory ran out."""

from __future__ import annotations

import re

from preflight import JobError, JobErrors

from ...common._blame import GPU_FAILED, GPU_TAKEN, TOO_LARGE, by_number, job

_UNITS = {"bytes": 1, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30}
#: A process uses up to this much beside what torch's allocator holds: its context, and NCCL's and cuBLAS's buffers.
_OVERHEAD_BYTES = 2 * 2**30


def _size(line: str, *places: str) -> float | None:
    """Returns the size that stands for the {} in the first of these patterns that matches."""
    for place in places:
        if match := re.search(place.format(r"([0-9]+(?:\.[0-9]+)?) (bytes|[KMG]iB)"), line):
            return float(match[1]) * _UNITS[match[2]]
    return None


def _held_by_others(line: str) -> bool | None:
    """Says from the figures in torch's message whether other processes held what was lacking. None without them."""
    total = _size(line, "total capaci?ty of {}", "{} total capacity")
    free = _size(line, "of which {} is free", "{} free")
    held = _size(line, "this process has {}", "{} reserved in total")
    if held is None and (allocated := _size(line, "{} is allocated by", "{} already allocated")) is not None:
        held = allocated + (_size(line, "{} is reserved by", "{} cached") or 0)
    if total is None or free is None or held is None:
        return None
    others = total - free - held - (0 if "this process has" in line else min(_OVERHEAD_BYTES, total / 4))
    return others > total / 4 and others + free > (_size(line, "ried to allocate {}") or 0)


_TORCH_OUT_OF_MEMORY = ("CUDA out of memory", "HIP out of memory", "XPU out of memory")
_RANKS_ON_ONE_GPU = job(
    "several of the job's own ranks use one GPU",
    "call torch.cuda.set_device(local_rank) first, and load checkpoints with map_location='cpu'",
)

MEMORY_ERRORS = JobErrors(
    "the CUDA and HIP runtimes' error strings; the allocators of torch, XLA, CuPy and ONNX Runtime",
    JobError(
        "gpu.memory-own",
        _TORCH_OUT_OF_MEMORY,
        TOO_LARGE,
        when=lambda line: _held_by_others(line) is False,
        explains=("gpu.memory",),
    ),
    JobError(
        "gpu.memory-taken",
        _TORCH_OUT_OF_MEMORY,
        GPU_TAKEN,
        _RANKS_ON_ONE_GPU,
        when=lambda line: bool(_held_by_others(line)),
        tell_apart="see in nvidia-smi whose processes they are",
        explains=("gpu.memory",),
    ),
    JobError(
        "gpu.memory",
        (
            *by_number(2),
            "Failed to allocate request for",
            "ran out of memory trying to instantiate command buffer",
            *_TORCH_OUT_OF_MEMORY,
            "CUDA error: out of memory",
            "HIP error: out of memory",
            "CUDA_ERROR_OUT_OF_MEMORY",
            "cudaErrorMemoryAllocation",
            "hipErrorOutOfMemory",
            "Cuda failure 'out of memory'",
            "Triton Error [CUDA]: out of memory",
            "cudaMalloc failed",
            "out of memory at line",
            "Failed to CUDA calloc",
            "RESOURCE_EXHAUSTED: Out of memory",
            "Resource exhausted: Out of memory",
            "RESOURCE_EXHAUSTED: Failed to allocate",
            "OOM when allocating tensor",
            "ResourceExhaustedError",
            "Dst tensor is not initialized",
            "Out of memory allocating",
            "Failed to allocate memory for requested buffer",
            "std::bad_alloc: out_of_memory",
            "torch.OutOfMemoryError",
            "torch.cuda.OutOfMemoryError",
            "CUBLAS_STATUS_ALLOC_FAILED",
            "CUDNN_STATUS_ALLOC_FAILED",
            "CUFFT_ALLOC_FAILED",
            "CUSOLVER_STATUS_ALLOC_FAILED",
            "HSA_STATUS_ERROR_OUT_OF_RESOURCES",
            "Error Code 2: OutOfMemory",
            "CUDA Runtime (out of memory)",
            "ran out of memory trying to allocate",
            "CL_MEM_OBJECT_ALLOCATION_FAILURE",
            "ErrorOutOfDeviceMemory",
            "VK_ERROR_OUT_OF_DEVICE_MEMORY",
            "ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY",
            "UR_RESULT_ERROR_OUT_OF_DEVICE_MEMORY",
            "NPU out of memory",
            "MPS backend out of memory",
            "Failed to CUDA malloc",
            "Out of GPU memory",
            "HIPBLAS_STATUS_ALLOC_FAILED",
            "rocblas_status_memory_error",
            "miopenStatusAllocFailed",
            "get_temporary_buffer failed",
            "CUFFT_SUCCESS (2 vs",
            "Memory not available to allocate",
            "PI_ERROR_OUT_OF_RESOURCES",
            "UR_RESULT_ERROR_OUT_OF_RESOURCES",
        ),
        TOO_LARGE,
        GPU_TAKEN,
        tell_apart="see whether nvidia-smi lists other processes before the job starts",
        explains=("cudnn.failed", "cuda.first-kernel", "cudnn.init", "cublas.init", "cuda.unknown"),
    ),
    # PaddlePaddle raises a MemoryError without a message, and tells below it which memory ran out.
    JobError(
        "gpu.memory-of-paddle",
        ("Out of memory error on GPU", "paddle::memory::allocation::BadAlloc"),
        TOO_LARGE,
        GPU_TAKEN,
        explains=("host.memory",),
    ),
    JobError("gpu.memory-tight", "this is not a failure", role="harmless"),
    JobError(
        "gpu.memory-at-start",
        ("CUDA error: out of memory", "HIP error: out of memory", "Error 2: out of memory"),
        GPU_TAKEN,
        _RANKS_ON_ONE_GPU,
        GPU_FAILED,
        phase="start",
        meaning="the GPU had no room even for the process to start",
        tell_apart="see in nvidia-smi, while the job is not running, what holds its memory",
    ),
    JobError(
        "gpu.memory-in-other-words",
        (),
        TOO_LARGE._replace(text="the job ran out of memory"),
        GPU_TAKEN,
        exception=r"(?i)out ?of ?(\w+ )?memory|\bOOM\b|(failed|unable) to allocate|allocation (of .{1,30})?failed"
        r"|(not enough"
        r"|insufficient|requires more) (\w+ )?memory",
    ),
)
