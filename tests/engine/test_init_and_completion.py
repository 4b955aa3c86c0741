import pytest
from rig.command import PREFLIGHT, run
from rig.components import tool
from rig.packages import add_torch


def init(machine):
    machine.save()
    return run([PREFLIGHT, "init", "--root", machine.root], cwd=machine.work, env=machine.env)


def test_init_writes_what_this_machine_meets_and_a_lesser_one_does_not(two_gpus):
    add_torch(two_gpus.add_python())
    assert init(two_gpus).code == 0
    result = two_gpus.run()
    written = {outcome["requirement"] for outcome in result.report["requirements"]}
    assert result.quiet
    assert written >= {"gpus>=2", "gpu.memory>=77G", "driver>=570.148", "torch>=2.7", "torch.cuda"}
    assert not [text for text in written if text.startswith(("hpu", "nvlink"))]
    assert two_gpus.run(CUDA_VISIBLE_DEVICES="0").code == 1


def test_init_neither_overwrites_nor_learns_from_a_sick_machine(two_gpus):
    two_gpus.gpus[0]["ecc"] = 1
    assert (init(two_gpus).code, list(two_gpus.work.iterdir())) == (1, [])
    two_gpus.gpus[0]["ecc"] = 0
    two_gpus.configure("# mine")
    assert (init(two_gpus).code, (two_gpus.work / "preflight.toml").read_text()) == (2, "# mine")


PRESS_TAB = 'COMP_WORDS=({1}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1)); _preflight; echo "${{COMPREPLY[@]}}"'
IF_REGISTERED = '[ -n "$_comps[preflight]" ] || exit; emulate ksh'
ASK = {
    "bash": 'eval "$({0} completion bash)"; ' + PRESS_TAB,
    "zsh": 'autoload compinit; compinit -uD; eval "$({0} completion zsh)"; ' + f"{IF_REGISTERED}; {PRESS_TAB}",
    "fish": "{0} completion fish | source; complete --do-complete '{1}'",
}


@pytest.mark.parametrize("shell", ASK)
@pytest.mark.parametrize(
    ("typed", "offered"), [("preflight --prof", "--profile"), ("preflight -r gpu.unt", "gpu.unthrottled")]
)
def test_completion_in_a_real_shell(tmp_path, shell, typed, offered):
    env = {"HOME": str(tmp_path), "PATH": f"{PREFLIGHT.rpartition('/')[0]}:/usr/bin"}
    assert offered in run([tool(shell), "-c", ASK[shell].format(PREFLIGHT, typed)], env=env).stdout.split()
