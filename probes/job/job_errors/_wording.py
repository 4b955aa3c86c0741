"""Regular expressions for the words that errors of one kind have in common, whichever program prints them."""

from __future__ import annotations


def _any(*phrases: str) -> str:
    """Returns a pattern for any of these, from the start of a word and in any case. "..." stands for a few words."""
    return rf"(?i:\b(?=\w)(?:{'|'.join(phrases).replace(' ... ', '.{0,60}')}))"


_NOT = r"(?:not|n['o]?t)"
_CANNOT = r"(?:cannot|can't|could ?n[o']?t|unable to|failed to)"
_PLATFORM = r"(?:lib)?(?:cuda|cudnn|rocm|hip|nccl|mpi|nvidia|nvcc|nvvm|nvrtc|ptx|opencl|vulkan|egl|tensorrt|gcc|driver)"
_MACHINE = r"(?:platform|system|device|gpu|cpu|hardware|driver|backend|build|os\b)"

OF_VERSIONS = _any(
    r"(?:requires?|needs?|unsupported|incompatible|mismatch|wrong|does not support) ... version(?!_| [0-9]+ instead)",
    r"(?:newer|older|minimum|correct|latest|future) ... version(?!_)|future \w* ?release",
    rf"versions?\b ... (?:required|mismatch|incompatible|conflict|{_NOT} (?:match|compatible|supported))",
    r"versions?\b ... or (?:later|newer|higher)",
    r"(?:please|try|consider|need to|must) (?:upgrad|downgrad|update (?:your|to)|updating)",
    r"upgrade \S+ to|only supports? ... or (?:later|newer|higher)|python [0-9.+]+ ... not (?:yet )?supported",
    r"(?:compiled|built) (?:against|with|for|using) ... (?:version|[0-9]\.[0-9])",
    r"(?:requires?|needs?|supported on) (?:at least )?(?:python|(?:py)?torch|tensorflow|jax|numpy|cuda)\W{0,4}[0-9]",
    r"(?:requires?|needs?) [\w.-]{2,40} ?[<>]=? ?[0-9]+\.[0-9]",
    r"installed version|already (?:registered|used by a \w+ config)|ABCMeta' object is not subs",
    r"too (?:old|new)\b|no longer (?:supported|available)",
    r"(?:is|was|been|are) (?:deprecated(?!.*same size)|removed (?:in|from))",
    r"binary incompatib|ABI\b|symbol ... not found|future feature",
    r"operand type\(s\) for \|: 'type'",  # an annotation that is too new for this Python
)
OF_SETUP = _any(
    r"(?:please|to|try|must|should|conda|apt|apt-get|yum) (?:re)?install|reinstall|recompile|rebuild\b",
    r"(?:please|must|need to) (?:be )?(?:compiled?|buil[dt]) (?:\S+ )?with",
    rf"[a-z]{{0,5}}{_NOT} (?:been |properly |correctly )?(?:installed|compiled|configured|buil[dt] (?:with|for))",
    r"(?:compiled|built|build) without|have \w+ built in\b|not enabled in this",
    r"requires? ... (?:extensions?|to be installed)",
    r"(?:check|verify|ensure|make sure) ... (?:install(?:ed|ation)|drivers?\b)",
    rf"(?:{_PLATFORM}|accelerator|ffmpeg|backend) (?:is |was )?{_NOT} (?:available|found)|CPU-only|not GPU-aware",
    r"no (?:\w+ ){0,2}registered|not found for platform|SLURM .{0,20}--ntasks|--ntasks.{0,20} SLURM",
    r"environment variable|env var|LD_LIBRARY_PATH|CUDA_(?:HOME|PATH|VISIBLE_DEVICES)",
    r"(?:in|on|to) (?:your |the |system )*\$?(?-i:PATH)",
    rf"(?:{_CANNOT}|error) (?:load|open|find|locate|launch) ... (?:librar|\.so\b|\.dll|plugin|backend|compiler)",
    rf"{_CANNOT} (?:load|find|locate|detect) (?:the |a |any )?{_PLATFORM}",
    rf"{_PLATFORM}(?: \w+){{0,2}} (?:{_NOT} (?:be )?found|cannot be (?:found|loaded)|missing)",
    r"(?:lib[\w.+-]{1,40}\.so[.0-9]*|library|executable) ... (?:not found|missing)|resource \S+ not found",
    rf"(?:not |un)support(?:ed)? (?:on|by|for|in) (?:this|your|the current) {_MACHINE}",
    rf"(?:{_MACHINE}s?|this machine|kernel) (?:does|do) ?{_NOT} support",
    rf"{_CANNOT} (?:find|detect) (?:\w+ ){{0,3}}(?:device|platform|interface)s?\b",
    r"error loading module|mismatch of architecture|no (?:\w+ ){0,2}(?:kernel|backend|platform)s? (?:found|available)",
    rf"no available (?:kernel|backend)|{_CANNOT} load lib\w|dynamic link library|UnsatisfiedLinkError",
)
OF_RIGHTS = _any(
    rf"operation not permitted|{_CANNOT} (?:write|create dir)|not writ\w*ble|database is locked|readonly database",
    r"must (?:be )?(?:run as )?root|requires? (?:root|admin)|insufficient (?:permission|privilege)",
    r"licen[sc]e (?:checkout|server|manager|has expired)|token (?:has|is) expired",
)
OF_MISSING_FILES = _any(
    r"no such file or directory|file name too long",
    r"(?:file|directory|path|folder)\b.{0,100}(?:not found|does not exist)",
    rf"{_CANNOT} (?:open|access|read|find) (?:\w+ )?file|does not appear to have a file|can't load (?:the )?\w+ for",
    r"file \S+ cannot be opened|found 0 (?:files|images)|incorrect path",
    r"repo id must be ... '/|\S+\.\w+ already exists",
)
_OTHERS = r"(?:a|another|other|some|one or more|at least one|remote) (?:peer|rank|worker|process|node)e?s?"
#: The message ends there, so it names no reason.
OF_PEERS = _any(
    rf"(?:{_OTHERS} (?:has |have )?(?:failed|died|crashed)|failed on {_OTHERS})\W*$",
    r"(?:(?<=: )|(?<=dist\.))(?:all_?gather|all_?reduce|reduce_scatter|broadcast|barrier|collective) failed\W*$",
)
OF_INPUT = _any(
    r"shapes?\b|dim(?:ension)?s?\b|dtype|sizes?\b|ind(?:ex|ices)\b|subscript|out of (?:range|bounds)|channels|axis",
    r"expected ... (?:got|found|received)|must (?:be|have|match)|should (?:be|have)|divisible|not implemented for '",
    r"(?:length|number of) ... exceeds|incorrect (?:args|arguments)",
    r"nan\b|converge|singular|positive.definite|division by zero|divide by zero",
    r"(?:invalid|unknown|unrecogni[sz]ed|illegal|missing|unexpected) (?:\w+ )?"
    r"(?:key|option|command|parameter|input|string|data\b|value|format|syntax)",
    rf"{_CANNOT} (?:be )?(?:pickle|parse|convert|cast|broadcast|reshape|resize|identify)|parse error",
)
#: These only name the software below a job, so they count only if nothing else does.
OF_SOFTWARE = _any(
    r"install|compiler|plug-?in|extensions?\b|librar(?:y|ies)|lib\w+\.so|toolkit|wheel|package|syscall",
    r"(?:not (?:yet )?|un)(?:supported|implemented|available)\b ... (?:backend|platform|device|windows|linux|macos)",
    r"(?:backend|platform|windows|linux|macos)\b ... (?:not (?:yet )?|un)(?:supported|implemented|available)",
)
#: These only name what a job works on, so they count in an exception alone.
OF_DATA = _any(
    r"tensors?\b|grad|batch|dataset|label|token|image|sample|parameter|argument|input|config|process group|empty",
    r"length|optimizer|layer|loss|training|forward|backward|data type",
    r"target|metric|checkpoint|autocast|data ?(?:reader|loader)",
)
