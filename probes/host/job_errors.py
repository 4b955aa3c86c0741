"""The errors that the kernel and the C library give a job, and the signals that end it."""

from __future__ import annotations

from preflight import JobError, JobErrors

from ..common._blame import (
    BAD_HOST_MEMORY,
    GPU_FAILED,
    KILLED_FOR_MEMORY,
    LIBRARY_MISMATCH,
    MEMORY_FIX,
    RERUN_ELSEWHERE,
    SHM_TOO_SMALL,
    environment,
    job,
    node,
)

_STORAGE = (
    "drive.dead",
    "drive.io-errors",
    "drive.lost",
    "controller.dead",
    "raid.failed",
    "filesystem.read-only",
    "filesystem.errors",
    "mount.evicted",
    "mount.unresponsive",
    "mount.missing",
    "disk.unresponsive",
)
_STORAGE_FAILED = node(
    "a drive, or a network file system's mount or server, failed",
    "rerun the job; have that file system checked on the node (dmesg, preflight --node)",
    *_STORAGE,
    action="inspect",
)
_PORT_TAKEN = environment(
    "another process listens on the port, mostly one that an earlier job left, or a second job on this node",
    "choose another (--master-port, MASTER_PORT), or end what ss -ltnp shows on it",
)
_DISK_FULL = environment(
    "a file system or a quota is full",
    "free some space (df -h, df -i, quota), or move TMPDIR, HF_HOME and the checkpoints",
    "disk.full",
    "disk.inodes",
)
_MIXED_BUILDS = LIBRARY_MISMATCH._replace(text="native libraries of different builds were loaded together")
_FROM_OUTSIDE = environment(
    "a person or the scheduler ended it", "see who: sacct -j JOB -o State, or kubectl get events", action="rerun"
)
_SEGV = (
    "segfault",
    "Segmentation fault",
    "SIGSEGV",
    "Segfault encountered",
    "exitcode: -11",
    "exit code 139",
    "exit code -11",
    "return code = -11",
    "signal 11",
)

SYSTEM_ERRORS = JobErrors(
    "strerror(3), glibc, libstdc++ and OpenBLAS",
    JobError(
        "host.memory",
        (
            "Cannot allocate memory",
            "std::bad_alloc",
            "DefaultCPUAllocator: can't allocate memory",
            "DefaultCPUAllocator: not enough memory",
            "MemoryError",
            "_ArrayMemoryError",
            "Out of memory: Killed process",
            "out of memory: Kill process",
            "invoked oom-killer",
            "runtime: out of memory",
            "insufficient virtual memory",
            "Failed to CUDA host alloc",
            "Out of HOST memory",
        ),
        job("the job ran out of host memory", MEMORY_FIX),
        environment(
            "a ulimit, overcommit or vm.max_map_count is too tight",
            "see ulimit -a, and sysctl vm.overcommit_memory vm.max_map_count",
        ),
    ),
    JobError(
        "host.shm",
        (
            "out of shared memory",
            "insufficient shared memory",
            "No space left on device",
            "Bus error",
            "unable to write to file",
            "unable to open shared memory object",
            "unable to allocate shared memory",
            "unable to mmap",
            "Unable to initialize shared memory key",
        ),
        SHM_TOO_SMALL,
        when=r"/dev/shm|</torch_|shared memory|DataLoader worker|encountered in worker",
    ),
    JobError(
        "host.disk-full",
        ("No space left on device", "Disk quota exceeded", "Not enough disk space", "database or disk is full"),
        _DISK_FULL,
    ),
    JobError(
        "host.write-failed",
        ("PytorchStreamWriter failed writing file", "unexpected pos", "basic_ios::clear: iostream error"),
        _DISK_FULL,
        _STORAGE_FAILED,
        when="inline_container|PytorchStreamWriter|RuntimeError: basic_ios",
        tell_apart="run df -h on the checkpoint's folder",
    ),
    JobError(
        "host.write-failed-in-save",
        "Unknown error -1",
        _DISK_FULL,
        _STORAGE_FAILED,
        when="RuntimeError",
        in_functions=("_save", "_legacy_save"),
    ),
    JobError(
        "host.io",
        ("Input/output error", "Structure needs cleaning", "Remote I/O error"),
        _STORAGE_FAILED,
        _DISK_FULL,
        meaning="a read or a write failed below the file system",
    ),
    JobError(
        "host.mount-lost",
        (
            "Cannot send after transport endpoint shutdown",
            "[Errno 107] Transport endpoint is not connected",
            "[Errno 112] Host is down",
        ),
        _STORAGE_FAILED,
        when=r"shutdown|not connected: |is down: ",
    ),
    JobError(
        "host.stale-file",
        "Stale file handle",
        environment(
            "a file on a network file system was replaced or removed while in use, as when ranks share a cache",
            "keep caches on a local disk: TRITON_CACHE_DIR, TORCHINDUCTOR_CACHE_DIR, HF_DATASETS_CACHE",
            "python.compile-cache-shared",
        ),
        _STORAGE_FAILED,
    ),
    JobError(
        "host.no-locks",
        ("No locks available", "FileSystem does not appear to support flock", "unable to lock file"),
        environment(
            "the file system does not lock files, or another process holds the lock",
            "keep caches on a local disk; for HDF5, set HDF5_USE_FILE_LOCKING=FALSE",
        ),
    ),
    JobError(
        "host.read-only",
        "Read-only file system",
        environment(
            "the job writes where its container or mount is read-only",
            "point HOME, TMPDIR and the caches to a folder that it may write",
            "python.compile-cache-unusable",
        ),
        _STORAGE_FAILED,
    ),
    JobError(
        "host.permission",
        "Permission denied",
        environment(
            "the job's user may not use a file or a folder",
            "correct its owner or mode, or point HOME and the caches to a folder of that user",
        ),
        role="vague",
    ),
    JobError(
        "host.no-user",
        ("uid not found", "No username set in the environment"),
        environment(
            "the container runs under a user id that has no name", "set USER and HOME, or add the user to /etc/passwd"
        ),
    ),
    JobError(
        "host.open-files",
        ("Too many open files", "received 0 items of ancdata"),
        environment(
            "the limit on open files is too low for the job",
            "raise ulimit -n, or use torch.multiprocessing.set_sharing_strategy('file_system')",
        ),
        job(
            "the job leaks files or tensors that workers have shared",
            "close files, and clone the tensors that you keep from a DataLoader",
        ),
    ),
    JobError(
        "host.threads",
        (
            "can't start new thread",
            "pthread_create failed",
            "Thread creation failed",
            "fork: Resource temporarily unavailable",
            "fork: retry",
            "what(): Resource temporarily unavailable",
            "thread: Resource temporarily unavailable",
            "global thread pool has not been initialized",
            "pthread_create: Resource temporarily unavailable",
            "failed to create new OS thread",
            "unable to create native thread",
            "Failed to launch thread",
        ),
        environment(
            "the limit on processes and threads is reached",
            "raise ulimit -u or the pids limit, or set OMP_NUM_THREADS lower",
            "limits.pids-low",
        ),
    ),
    JobError(
        "host.port-in-use",
        (
            "port in use",
            "Address already in use",
            "EADDRINUSE",
            "port is already allocated",
            "The server socket has failed to listen on any local network address",
        ),
        _PORT_TAKEN,
        explains=("group.not-started",),
    ),
    JobError("host.port-named", "in use", _PORT_TAKEN, when=r"(?i)port [0-9]+ (is )?(already )?in use"),
    JobError(
        "host.name",
        (
            "Name or service not known",
            "Temporary failure in name resolution",
            "Could not resolve host",
            "No address associated with hostname",
        ),
        environment(
            "a host's name cannot be resolved here",
            "check the name (MASTER_ADDR, a proxy) and the DNS; on a node without internet, fetch the files beforehand",
        ),
    ),
    JobError(
        "host.heap",
        (
            "double free or corruption",
            "free(): invalid pointer",
            "corrupted size vs. prev_size",
            "corrupted double-linked list",
            "munmap_chunk(): invalid pointer",
            "malloc(): corrupted top size",
            "free(): double free detected",
            "stack smashing detected",
        ),
        _MIXED_BUILDS,
        job("the job's own native code overwrote memory", "run it under AddressSanitizer or valgrind"),
        role="vague",
        meaning="a native library corrupted its memory",
        tell_apart="rerun with PYTHONFAULTHANDLER=1 for the call",
    ),
    JobError(
        "host.drive",
        (
            "I/O error, dev",
            "critical medium error",
            "controller is down; will reset",
            "This client was evicted by",
            "Remounting filesystem read-only",
        ),
        _STORAGE_FAILED,
        role="warning",
        when=r"^(?!.*dev (loop|sr|fd)[0-9])",
        explains=("host.io", "host.read-only", "host.write-failed", "signal.bus", "signal.bus-in-task"),
    ),
    JobError(
        "host.corrected",
        ("PCIe Bus Error: severity=Corrected", "PCIe Bus Error: severity=Correctable", "AER: Corrected error received"),
        role="harmless",
    ),
    JobError(
        "host.limits",
        (
            "AF_UNIX path length cannot exceed",
            "AF_UNIX path too long",
            "The paging file is too small",
            "File size limit exceeded",
            "CPU time limit exceeded",
        ),
        environment(
            "a limit of this system is too tight for the job",
            "see ulimit -a; for a socket's path, set a shorter TMPDIR",
        ),
    ),
    JobError(
        "host.machine-check",
        (
            "Kernel panic - not syncing",
            "due to hardware memory corruption",
            "Uncorrected hardware memory error",
            "Machine check: Processor context corrupt",
            "Fatal machine check",
            "PCIe Bus Error: severity=Uncorrected (Fatal)",
            "PCIe Bus Error: severity=Uncorrectable (Fatal)",
            "Watchdog detected hard LOCKUP",
            "UE memory read error",
        ),
        node("the node's kernel or hardware failed", RERUN_ELSEWHERE, action="inspect"),
    ),
)

SIGNALS = JobErrors(
    "bash, torchrun, srun, Open MPI, MPICH, DeepSpeed, subprocess and faulthandler, on a process that a signal ended",
    JobError(
        "signal.kill",
        ("Killed", "SIGKILL", "exitcode", "exit code", "exit status", "return code", "signal 9"),
        KILLED_FOR_MEMORY,
        job("it reached its time limit, and did not end on SIGTERM", "ask for more time"),
        _FROM_OUTSIDE,
        role="death",
        when=r"(?<![\w-] )Killed\s*$|\b[0-9]+ Killed\b|(?<!closing signal )(?<!via Signals\.)SIGKILL(?! ?(to|after))"
        r"|(?i:exit ?code|exit status|return code)\W{1,6}(?:(?<=-)9|137)\b|[Ss]ignal:? (9\b|Killed)",
        exit_codes=(137,),
        meaning="a process was killed by SIGKILL, which leaves no error",
        process="killed",
    ),
    JobError(
        "signal.segv",
        _SEGV,
        _MIXED_BUILDS,
        job("the job's own native code, or a library that it calls, has a bug", "run it under gdb for the frame"),
        BAD_HOST_MEMORY,
        GPU_FAILED,
        role="death",
        when=r"^(?!.*crashed unexpectedly due to SIGSEGV)",  # Ray lists what may have ended a worker
        exit_codes=(139,),
        meaning="a process crashed with a segmentation fault",
        tell_apart="rerun on another node with PYTHONFAULTHANDLER=1: a crash in the same call is not the node",
        process="quit",
    ),
    JobError(
        "signal.segv-at-start",
        _SEGV,
        _MIXED_BUILDS._replace(text="a library crashed as it was loaded or started: it does not fit the others here"),
        BAD_HOST_MEMORY,
        GPU_FAILED,
        role="death",
        through=r"importlib\._bootstrap|:(_*dlopen|_dl_init|call_init|P?MPI_Init|ompi_mpi_init|cuInit|hsa_init)",
        process="quit",
    ),
    JobError(
        "signal.bus",
        ("Bus error", "SIGBUS", "exitcode: -7", "return code = -7", "signal 7"),
        SHM_TOO_SMALL,
        _STORAGE_FAILED._replace(text="a mapped file became unreadable"),
        BAD_HOST_MEMORY,
        role="death",
        when=r"^(?!.*bus error@)",  # nuScenes scores the class "bus"
        exit_codes=(135,),
        tell_apart="run df -h /dev/shm where the job runs",
    ),
    JobError(
        "signal.bus-in-task",
        ("Bus error", "SIGBUS"),
        job("it ran out of memory while it touched mapped pages, or has a bug", MEMORY_FIX, "oom-kill"),
        SHM_TOO_SMALL,
        _STORAGE_FAILED._replace(text="a mapped file became unreadable"),
        BAD_HOST_MEMORY,
        role="death",
        when=r"srun: error: |received signal SIGBUS|Caught signal|exited on signal",
        meaning="a process crashed with a bus error",
        tell_apart="run df -h /dev/shm where the job runs, and see sacct -j JOB -o MaxRSS",
    ),
    JobError(
        "signal.ill",
        (
            "Illegal instruction",
            "SIGILL",
            "exitcode: -4",
            "exit code 132",
            "was built using AVX instructions",
            "was compiled to use AVX instructions",
        ),
        environment(
            "a library was built for instructions that this CPU lacks",
            "install a build for this CPU, or compile it on this kind of node; give a virtual machine the host's CPU "
            "model",
            "cpu.no-avx",
        ),
        role="death",
        exit_codes=(132,),
    ),
    JobError(
        "signal.fpe",
        ("Floating point exception", "SIGFPE"),
        job(
            "native code divided an integer by zero, often the size of an empty tensor",
            "rerun with PYTHONFAULTHANDLER=1 for the call",
        ),
        LIBRARY_MISMATCH,
        role="death",
        when=r"^(?!.*(?i:trapping))",
        exit_codes=(136,),
        meaning="a process crashed with SIGFPE",
        tell_apart="rerun with PYTHONFAULTHANDLER=1 for the call",
    ),
    JobError(
        "signal.hup",
        ("SIGHUP", "got signal: 1", "Hangup"),
        environment(
            "the terminal that started the job was closed; torchrun passes SIGHUP on even under nohup",
            "start it in tmux, with setsid, or through the scheduler",
        ),
        role="stop",
        process="killed",
    ),
    JobError(
        "signal.int",
        ("KeyboardInterrupt", "got signal: 2", "Main process received SIGINT"),
        _FROM_OUTSIDE._replace(text="somebody pressed Ctrl-C", fix="if it had hung, the traceback shows where"),
        role="symptom",
        meaning="the job was interrupted",
        tell_apart="if it had hung, py-spy dump --pid PID on each rank shows where",
        process="killed",
    ),
    JobError(
        "signal.term",
        ("SIGTERM", "got signal: 15", "exitcode: -15", "exit code 143", "Terminated", "Termination signal` is"),
        _FROM_OUTSIDE,
        job("another of its ranks failed, and the launcher ended the rest", "read that rank's log"),
        job("it reached its time limit", "ask for more time"),
        role="symptom",
        exit_codes=(143,),
        meaning="the job was told to end",
        tell_apart="see who ended it: sacct -j JOB -o State, or kubectl get events",
        process="killed",
        when=r"^(?!.*(?i:handler|install|regist|trap)).*(SIGTERM|(?i:signal|code)\W{1,4}(15|143)\b"
        r"|Termination sig|signal: Terminated)"
        r"|(: |^|[0-9\])] ?)Terminated(\s*$|\. )",
    ),
    JobError(
        "signal.abort",
        (
            "SIGABRT",
            "Aborted (core dumped)",
            "Fatal Python error: Aborted",
            "terminate called",
            "exitcode: -6",
            "Signal: Aborted",
            "Process abort signal` is detected",
        ),
        role="symptom",
        exit_codes=(134,),
        meaning="a native library aborted the process",
        tell_apart="rerun with PYTHONFAULTHANDLER=1, and keep stderr",
        process="quit",
    ),
)
