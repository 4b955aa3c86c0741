import pytest
from rig.machine import gpu_uuid


@pytest.mark.parametrize(
    ("mask", "count", "finding", "cause"),
    [
        ("", 0, "cuda.mask-empty", "set and empty"),
        ("-1", 0, "cuda.mask-empty", "hides all 2 GPUs"),
        ("2", 0, "cuda.mask-invalid", "beyond the 2 GPUs"),
        ("0,9,1", 1, "cuda.mask-invalid", "ends the list"),
        ("all", 0, "cuda.mask-invalid", "neither an index nor a UUID"),
        ("0,0", 0, "cuda.mask-invalid", "twice"),
        ("GPU-deadbeef", 0, "cuda.mask-invalid", "no device here"),
        ("GPU-a", 0, "cuda.mask-invalid", "several GPUs"),
        (f"{gpu_uuid(0)}, {gpu_uuid(1)}", 1, "cuda.mask-invalid", "a space"),
    ],
)
def test_a_mask_that_hides_more_than_was_meant(two_gpus, mask, count, finding, cause):
    result = two_gpus.require("gpus>=2", CUDA_VISIBLE_DEVICES=mask)
    assert (result.outcome()["found"], cause in result.cause(finding)) == (count, True)


@pytest.mark.parametrize("mask", ["1,0", "0, 1", "0,1,-1", f"{gpu_uuid(1)},{gpu_uuid(0)[:12]}"])
def test_valid_masks_are_quiet(two_gpus, mask):
    assert two_gpus.require("gpus==2", CUDA_VISIBLE_DEVICES=mask).quiet


def test_uuids_get_a_note(two_gpus):
    assert two_gpus.run(CUDA_VISIBLE_DEVICES=gpu_uuid(1)).finding("cuda.mask-uuid")["severity"] == "info"


def test_a_deliberate_mask_is_the_plain_cause_and_the_node_ignores_it(two_gpus):
    assert "CUDA_VISIBLE_DEVICES=1 hides 1" in two_gpus.require("gpus>=2", CUDA_VISIBLE_DEVICES="1").outcome()["reason"]
    assert two_gpus.run("--node", "-r", "gpus==2", CUDA_VISIBLE_DEVICES="").quiet


def test_a_process_gets_one_of_its_mig_devices(machine):
    slices = machine.add_nvidia(1).add_mig(0, 3)
    assert "2 MIG devices" in machine.require("gpus>=2", CUDA_VISIBLE_DEVICES=",".join(slices[:2])).cause(
        "cuda.mig-limit"
    )
    assert machine.require("gpus==1,gpu.memory==10G,gpu.idle", CUDA_VISIBLE_DEVICES=slices[2]).quiet


def test_mig_without_instances(machine):
    machine.add_nvidia(1).add_mig(0, 0)
    assert "no instance" in machine.require("gpus>=1").cause("nvidia.mig-empty")


@pytest.mark.parametrize("launcher", [{"SLURM_LOCALID": "1"}, {"LOCAL_RANK": "0", "LOCAL_WORLD_SIZE": "2"}])
def test_fewer_gpus_than_local_ranks_only_warns(two_gpus, launcher):
    result = two_gpus.require("gpus>=1", CUDA_VISIBLE_DEVICES="0", **launcher)
    assert (result.code, "sees 1 GPU, but the machine runs 2 ranks" in result.told("gpu.fewer-than-ranks")) == (0, True)
