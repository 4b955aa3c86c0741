"""What launchers, container runtimes, CI services and loggers put on a job's lines."""

from __future__ import annotations

from preflight import LineLabels

_LEVEL = "(?P<level>DEBUG|INFO|WARN(?:ING)?|ERROR|CRITICAL|FATAL)"
_CLOCK = r"[0-9]{2}:[0-9]{2}:[0-9]{2}(?:[.,][0-9]+)?"
_TIME = (
    rf"(?:(?:[0-9]{{4}}[-/])?[0-9]{{2}}[-/][0-9]{{2}}(?:/[0-9]{{2,4}})?[T _])?{_CLOCK}(?:Z|[+-][0-9]{{2}}:?[0-9]{{2}})?"
)
_HOST = r"(?P<host>[A-Za-z0-9][\w.-]{0,80})"
_RANK = "(?P<rank>[0-9]{1,7})"

LAUNCHERS = LineLabels(
    prefixes=(
        rf"\[rank ?{_RANK}\]:? ?",  # torch
        r"\[(?:default|trainer)(?P<local>[0-9]{1,3})(?:\|[0-9]+)?\]: ?",  # torchrun --tee, which gives the local rank
        rf"\[[\w@-]+,{_RANK}\] ?<std(?:out|err)>: ?",  # Open MPI's --tag-output
        rf"\[[0-9]+,mpirank:{_RANK},{_HOST}\]<std(?:out|err)>: ?",  # SageMaker
        rf"\[{_RANK}\](?:<std(?:out|err)>:| (?!NCCL))",  # Horovod; MPICH's -prepend-rank
        r"(?:P[0-9]+ )? {0,6}(?P<task>[0-9]{1,7}):(?: |$)",  # srun --label
        # Ray and vLLM
        r"\([\w.:<>()\[\],=/ -]{0,120}?(?:(?:rank=|_TP)(?P<rank>[0-9]+) )?pid=[0-9]+(?:, ip=(?P<host>[0-9.]+))?\) ?",
        r"(?P<launcher>slurmstepd)(?=[:-])",
        rf"[0-9a-f]{{8}} (?:\[rank={_RANK}\] )?\|\| ",  # Determined, after its time stamp
        r"\(raylet(?:, ip=(?P<host>[0-9.]+))?\) ?",
        # pdsh, under DeepSpeed. A name with a digit is no word of a message.
        r"(?!slurmstepd|python|lib|[a-z]+3?:|\S+error:)(?P<host>[a-z][a-z.-]{0,40}[0-9][a-z0-9.-]{0,40}"
        r"|[0-9]{1,3}(?:\.[0-9]{1,3}){3}): ",
    ),
    mentions=(
        rf"(?:^|[\s:\]]){_HOST}:[0-9]+:[0-9]+ \[[0-9]+\] ",  # NCCL
        rf"Node failure on {_HOST}(?![\w.-]*\[)",
        rf"failed on node {_HOST}",
        rf"srun: error: {_HOST}: (?:task {_RANK}:|tasks )",
        rf"process rank {_RANK} with PID [0-9]+ on node {_HOST}",  # Open MPI
        rf"\*\*\* (?:JOB|STEP) \S+ (?:STEPD TERMINATED )?ON {_HOST} (?!.*NODE FAILURE)",
        rf"slurmstepd-{_HOST}:",
        rf"\[{_HOST}(?<!\.py)(?<!\.cc)(?<!\.cpp):[0-9]+ *(?::\w+)*\] ",  # Open MPI and UCX
        rf"\b[Rr]ank[ :]{_RANK}\]",  # c10d, MPICH and Gaudi
        rf"-- Process {_RANK} terminated",  # torch.multiprocessing.spawn
    ),
    # torchrun's summary
    headings=(rf"^\s*host +: {_HOST}$", rf"^\s*rank +: {_RANK} \(local_rank"),
    exits=(
        r"^\s*exitcode +: (?!-15\b)",  # torchrun, below the rank's heading
        rf"srun: error: (?:{_HOST}: (?:task {_RANK}|tasks \S+)|\S+ tasks \S+): Exited with",
        rf"Process name: \[\S+,{_RANK}\]",  # Open MPI
        rf"PID [0-9]+ RUNNING AT {_HOST}",  # MPICH
    ),
    file_names=(
        rf"attempt_[0-9]+/{_RANK}/std\w+\.log",
        rf"(?<![a-z])(?i:rank|task|worker(?:log)?)[_.-]?{_RANK}(?:/std\w+)?(?:\.[a-z.0-9]+)?$",
    ),
)

SERVICES = LineLabels(
    prefixes=(
        r"\[pod/[\w.-]+/[\w.-]+\] ",  # kubectl logs --prefix
        rf"{_TIME} std(?:out|err) [FP] ",  # the files of containerd and CRI-O
        r'\{"log":"',  # Docker's json-file
        r"[\w.-]{1,60}[-_][0-9]+ +\| ",  # docker compose
        r"#[0-9]+ [0-9]+\.[0-9]+ ",  # docker build
        rf"[^\t]{{1,120}}\t[^\t]{{1,120}}\t\ufeff?{_TIME} ",  # gh run view --log
        rf"{_TIME} [0-9a-f]{{2}}[OE][+ ] ?",  # GitLab
        r"_bk;t=[0-9]+\a?",  # Buildkite
        r"##\[(?P<level>error|warning|debug)\]",  # GitHub and Azure
        rf"[A-Z][a-z]{{2}} [ 0-9][0-9] {_CLOCK} {_HOST} [\w.@-]+(?:\[[0-9]+\])?: ",  # syslog and the journal
        r"\[std(?:out|err)\] ?|std(?:out|err): ",
        rf"[A-Z][a-z]{{2}} [A-Z][a-z]{{2}} [ 0-9][0-9] {_CLOCK} [0-9]{{4}} ?",  # Open MPI's --timestamp-output
    )
)

LOGGERS = LineLabels(
    prefixes=(
        rf"(?P<level>[VIWEF])[0-9]{{4}} {_CLOCK} +[0-9]* ?[^\s\]]+\] ?(?:\[[0-9/_]+\] )?",  # glog, and torch since 2.3
        rf"\[(?P<level>[IWEF])(?:[0-9]{{3,4}} {_CLOCK})? [\w./]+:[0-9]+\] ?",  # c10
        rf"{_TIME}: (?P<level>[IWEF]) \S+\] ?",  # TensorFlow and XLA
        r"\[(?P<level>[IWEF]):onnxruntime[^\]]*\] ?",
        rf"{_LEVEL}:{_TIME}:[\w.]+:[0-9]+: ",  # JAX
        r'\{(?=.*"(?:level|levelname|severity)": ?"(?P<level>[A-Za-z]+)")',  # JSON lines
        r"time=\S+ level=(?P<level>(?i:debug|warn|error|fatal))\w* ",  # logfmt
        r" *(?P<last>what)(?=\(\): )",  # libstdc++, as it aborts
        r"(?P<level>[WE]): ",  # apt
        rf"\[(?P<level>[DIW]) {_TIME} \w+App\] ?",  # Jupyter
        r"libfabric:\S+<(?P<level>warn|info|debug)> ",
        rf"\[{_TIME}(?: [A-Z]+[0-9]+)*? TP{_RANK}(?: [A-Z]+[0-9]+)*\] ?",  # SGLang
        rf"\[{_TIME}(?: +{_LEVEL})?(?: [\w ]{{1,30}})?\]:? ?",
        rf"{_TIME}(?:\t| [|-] |:? |$)",
        rf"\[{_LEVEL} *(?:\|[^\]]*)?\]:? ?",
        # logging's usual formats. NCCL logs its errors as WARN.
        rf"(?![NR]CCL )(?:\[?[\w.]{{1,80}}\]?(?: -|:)? )?\[?{_LEVEL}\]?(?::[\w.]+:| +[|-] |:? |:)",
        r"\[launch\.py:[0-9]+:sigkill_handler\] (?P<last>Main)(?= process received)",  # DeepSpeed, at the level INFO
        r"\[[\w./]+\.py:[0-9]+(?::\w+)?\] ?|[\w.]+\.py:[0-9]+\] ?",  # vLLM and DeepSpeed
        r"\S.{0,300}?:[0-9]+: \w*(?P<level>Warning): ",  # Python's warnings
        r"(?:MIOpen\(HIP\): )?(?P<level>[Ww]arning)(?::| (?=\[))",
        r"\S+ \[[0-9]+\] NCCL (?P<level>INFO) ",
        r"\[[0-9.]+\] \[[^\]]+\] +\S+ +UCX +(?P<level>[A-Z]+) ",
        # A progress bar leaves the cursor at its end, so the next message follows on its line.
        r".{0,200}?[0-9]+/[0-9]+ \[[0-9:]+<[^\]]*\](?=\S)",
    )
)
