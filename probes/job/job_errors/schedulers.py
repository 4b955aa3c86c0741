"""What schedulers and container runtimes say when they end a job, or cannot start it."""

from __future__ import annotations

from preflight import JobError, JobErrors

from ...common._blame import GPU_FAILED, HANGS, MEMORY_FIX, RERUN_ELSEWHERE, environment, job, node

_ENDINGS = ("signal.kill", "signal.term")
#: As kubectl describe lists it. A list of all events mixes those of several pods.
_POD_EVENT = r"^\s*Normal\s"
_TIME_LIMIT = job(
    "the job reached its time limit",
    "ask for more time, or save checkpoints and resume; if its output stopped long before, it hung",
)

SCHEDULER_ERRORS = JobErrors(
    "Slurm's slurmstepd, srun and sbatch; PBS, LSF, HTCondor, the kubelet, and CI runners",
    JobError(
        "scheduler.memory",
        (
            "oom-kill event",
            "oom_kill event",
            "oom_kill events",
            "Out Of Memory",
            "Exceeded job memory limit",
            "exceeded memory limit",
            "OUT_OF_MEMORY",
            "OOMKilled",
            "TERM_MEMLIMIT",
            "exceeded MEM usage hard limit",
            "job killed: mem",
            "job killed: vmem",
            "The node was low on resource: memory",
            "Exceeded step memory limit",
            "exceeded virtual memory limit",
            "killed by YARN for exceeding memory limits",
            "Job has gone over cgroup memory limit",
        ),
        job("the job used more host memory than it had asked for, and was killed", MEMORY_FIX),
        explains=("loader.worker-killed", "signal.bus", "signal.bus-in-task"),
        when=r"^(?!.*(OOMKilled\W+false|at some point))"
        r".*(oom.kill|task.*Out Of Memory|(?<!_)OUT_OF_MEMORY|OOMKilled|MEMLIMIT"
        r"|[Ee]xceeded (?!hbm)|killed: |low on|YARN|gone over)",
        process="killed",
    ),
    JobError(
        # Older Slurm says so of any job that touched its limit, as by caching files.
        "scheduler.memory-touched",
        "memory limit at some point",
        job("the job used all the host memory that it had asked for", MEMORY_FIX),
        role="warning",
        explains=("signal.kill", "signal.bus", "signal.bus-in-task", "loader.worker-gone"),
    ),
    JobError(
        "scheduler.time",
        (
            "DUE TO TIME LIMIT",
            "TERM_RUNLIMIT",
            "job killed: walltime",
            "DeadlineExceeded",
            "was active longer than specified deadline",
            "has exceeded the maximum execution time",
            "execution took longer than",
            "has exceeded its time limit",
        ),
        _TIME_LIMIT,
        GPU_FAILED._replace(text="it hung, since a GPU had failed"),
        role="stop",
        exit_codes=(124,),
        explains=_ENDINGS,
        when=r"^(?!.*DeadlineExceeded)|(?i:reason|job)",
        process="killed",
    ),
    JobError(
        "scheduler.node-failed",
        (
            "DUE TO NODE FAILURE",
            "Node failure on",
            "NODE_FAIL",
            "NodeNotReady",
            "Kubelet stopped posting node status",
            "NodeLost",
            "ping RPC timeout from",
            "Couldn't forward RPC ping",
        ),
        node(
            "a node of the job crashed, or stopped answering the scheduler",
            RERUN_ELSEWHERE,
            "node.rebooted",
            action="rerun",
        ),
        when=r"(?<![=,_])NODE_FAIL|(?i:node failure)|NotReady|NodeLost|Kubelet|ping",
        process="killed",
    ),
    JobError(
        "scheduler.preempted",
        (
            "DUE TO JOB REQUEUE",
            "Preempted by a pod",
            "Preempted by pod",
            "Preempted in order to admit critical pod",
            "deleting due to NoExecute taint",
            "DUE TO PREEMPTION",
            "TERM_PREEMPT",
            "in response to imminent node shutdown",
            "Spot interruption",
        ),
        environment(
            "the scheduler or the cloud took the node back",
            "resubmit it, with checkpoints, or use a class that is not preempted",
            action="rerun",
        ),
        explains=_ENDINGS,
        process="killed",
    ),
    JobError(
        "scheduler.cancelled",
        (
            "CANCELLED AT",
            "TERM_OWNER",
            "TERM_ADMIN",
            "The operation was canceled",
            "The runner has received a shutdown signal",
            "Job step aborted",
            "Job was aborted",
            "DUE to SIGNAL",
        ),
        environment("a person or a script cancelled it", "see who: sacct -j JOB -o State%30", action="rerun"),
        job("one of its tasks failed, and srun ended the rest", "read that task's output"),
        role="symptom",
        meaning="the job was cancelled",
        tell_apart="sacct -j JOB -o JobID,State%30,ExitCode says by whom",
        process="killed",
    ),
    JobError(
        "scheduler.launch",
        (
            "Prolog failure",
            "Something is wrong with the boot of the nodes",
            "Job prolog failed",
            "Spank plugin failure, node failed",
        ),
        node(
            "a node could not start the job's tasks: its prolog failed, or it did not boot",
            "resubmit it; slurmd's log on that node says why",
            "clock.unsynced",
            action="rerun",
        ),
    ),
    JobError(
        "scheduler.tasks-not-started",
        ("Task launch for", "Job credential expired", "Invalid job credential", "Munge decode failed"),
        node("a node does not answer, or its clock is wrong", RERUN_ELSEWHERE, "clock.unsynced"),
        environment("Slurm's keys or ports differ between the machines", "compare munge.key, and open SrunPortRange"),
        role="stop",
        meaning="Slurm could not start the tasks on a node",
        tell_apart="run srun -w NODE hostname, and read slurmd's log there",
    ),
    JobError(
        "scheduler.controller",
        (
            "Unable to contact slurm controller",
            "Unable to confirm allocation",
            "Socket timed out on send/recv operation",
        ),
        environment("Slurm's controller is down, or too busy", "resubmit it later", action="rerun"),
        role="vague",
    ),
    JobError(
        "scheduler.output",
        ("Could not open stdout file", "Could not open stderr file"),
        job("the folder of --output or --error is missing, or not writable", "create it before submitting"),
    ),
    JobError(
        "scheduler.unkillable",
        ("JOB NOT ENDING WITH SIGNALS", "Kill task failed"),
        GPU_FAILED._replace(text="a process was stuck in a driver or a file system, and could not be killed"),
        role="symptom",
        explains=HANGS,
    ),
    JobError(
        "scheduler.request",
        (
            "Unable to create step for job",
            "Unable to allocate resources",
            "Invalid qos specification",
            "Requested time limit is invalid",
            "Invalid Trackable RESource",
            "TopologyAffinityError",
            "Requested node configuration is not available",
            "Invalid generic resource",
            "More processors requested than permitted",
            "Job violates accounting/QOS policy",
            "Memory specification can not be satisfied",
            "Invalid account or account/partition combination",
            "invalid partition specified",
            "are mutually exclusive",
            "Unable to satisfy cpu bind request",
            "CPU binding outside of job step allocation",
            "Insufficient nvidia.com/gpu",
            "Batch job submission failed",
        ),
        environment(
            "the job asks for resources that the cluster or its allocation does not offer",
            "compare the request with sinfo -o '%P %G %c %m', or with kubectl describe node",
        ),
        when=r"(?i)error|fatal|insufficient",
        role="vague",
    ),
    JobError(
        "scheduler.storage",
        (
            "The node was low on resource: ephemeral-storage",
            "ephemeral local storage usage exceeds",
            "Usage of EmptyDir volume",
        ),
        job(
            "the pod wrote more to its local disk than it may, and was evicted",
            "raise its ephemeral-storage, or write caches and checkpoints to a volume",
        ),
    ),
    JobError(
        "scheduler.modules",
        (
            "Lmod has detected the following error",
            "Unable to locate a modulefile",
            "Run 'conda init' before",
            "has not been properly configured to use 'conda activate'",
            "Could not find conda environment",
            "EnvironmentLocationNotFound",
        ),
        environment(
            "the job's script could not load a module or activate its environment",
            "check the name with module spider or conda env list, and source conda.sh in the script",
        ),
        role="vague",
        process="continues",
        explains=("python.no-module", "shell.not-found"),
    ),
    JobError(
        "scheduler.noise",
        (
            "going to /tmp instead",
            "Unable to create TMPDIR",
            "Setting TMPDIR to /tmp",
            "step creation temporarily disabled",
            "Unable to get current working directory",
            "_is_a_lwp",
            "common_file_write_uint32s",
            "to init root cgroup",
            "_cgroup_procs_check",
            "Cannot write to cgroup.procs",
            "error unlocking cgroup",
        ),
        role="harmless",
    ),
)

CONTAINER_ERRORS = JobErrors(
    "Docker, containerd, the NVIDIA Container Toolkit, its device plugin, Pyxis and Apptainer",
    JobError(
        "container.no-runtime",
        (
            "could not select device driver",
            "unknown or invalid runtime name: nvidia",
            "Unknown runtime specified nvidia",
            "unresolvable CDI devices",
            'no runtime for "nvidia" is configured',
            "stat nvidia.com/gpu",
        ),
        environment(
            "the container runtime is not set up for GPUs",
            "install the NVIDIA Container Toolkit, run nvidia-ctk runtime configure, and restart the runtime",
        ),
    ),
    JobError(
        "container.driver",
        "nvidia-container-cli",
        GPU_FAILED._replace(text="the host's driver does not answer the container toolkit"),
        when="^(?!.*insufficient permissions).*(nvml error|driver error|driver rpc error|cuda error: unknown)",
    ),
    JobError(
        "container.unhealthy-gpu",
        ("requested number of devices unavailable", "cannot allocate unhealthy devices", "no healthy devices present"),
        GPU_FAILED,
        environment(
            "the device plugin had not yet registered, as after a restart of the kubelet",
            "create the pod again",
            action="rerun",
        ),
        meaning="the node had no healthy GPU to give the pod",
        tell_apart="run preflight --node on that node",
    ),
    JobError(
        "container.image",
        (
            "ErrImagePull",
            "ImagePullBackOff",
            "pull access denied",
            "manifest unknown",
            "Failed to pull image",
            "failed to import docker image",
            "could not open image",
            "Unable to handle docker",
            "ErrImageNeverPull",
            "InvalidImageName",
        ),
        environment("the image could not be pulled", "check its name and tag, and the registry's credentials"),
    ),
    JobError(
        "container.scheduled",
        "Successfully assigned",
        role="harmless",
        when=_POD_EVENT,
        undoes=("scheduler.request",),
    ),
    JobError(
        "container.started",
        ("Started container", "Container started"),
        role="harmless",
        when=_POD_EVENT,
        undoes=("scheduler.request", "container.pod"),  # the others may be of another of the pod's containers
    ),
    JobError(
        "container.pyxis",
        "error: pyxis",
        environment("Pyxis could not import or start the container", "read its messages, and check Enroot's paths"),
        role="vague",
    ),
    JobError(
        "container.pod",
        ("FailedCreatePodSandBox", "FailedMount", "FailedAttachVolume"),
        environment(
            "the pod's volumes or its network could not be set up", "read the end of the message, which says why"
        ),
        role="vague",
    ),
    JobError(
        "container.start",
        (
            "couldn't chdir to container cwd",
            "OCI runtime create failed",
            "nvidia-container-cli",
            "couldn't start container",
            "container start failed",
            "container creation failed",
            "CreateContainerConfigError",
            "Error response from daemon",
            "FailedPostStartHook",
            "FailedPrepareDynamicResources",
            "failed to generate container spec",
            "Failed to create user namespace",
        ),
        environment(
            "the container could not be started as it is set up",
            "read the end of the message: it names the mount, the device or the hook",
        ),
        role="vague",
    ),
)
