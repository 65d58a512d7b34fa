"""Each way in which CUDA fails to start gets the advice that cures it, and no other's."""

import pytest

from llamastead.planning.proof.checks import start_failure
from llamastead.planning.servers.option_check import missing_device

NO_DEVICE = 'error while handling argument "--device": invalid device: CUDA0'
CURES = {
    "unknown error": "rmmod nvidia_uvm",
    "initialization error": "uvm_disable_hmm=1",
    "system not yet initialized": "nvidia-fabricmanager",
    "no CUDA-capable device is detected": "cannot see the card",
}


@pytest.mark.parametrize("error", CURES)
def test_a_failed_initialization_is_told_apart_by_cudas_words(error):
    said = f"ggml_cuda_init: failed to initialize CUDA: {error}\n{NO_DEVICE}"
    for refused in (missing_device(said, {}), start_failure("chat", "it has failed", said)):
        (problem,) = refused.problems
        assert error in problem.cause
        assert [cure for cure in CURES.values() if cure in problem.fix] == [CURES[error]]


@pytest.mark.parametrize(
    "error",
    [
        "device kernel image is invalid",
        "no kernel image is available for execution on the device",
        "invalid device function",
    ],
)
def test_kernels_that_do_not_load_are_not_taken_for_a_crash(error):
    log = f"CUDA error: {error}\nMain process exited, code=killed, status=6/ABRT"
    fix = start_failure("chat", "it has failed", log).problems[0].fix
    assert "GGML_CUDA_COMPRESSION_MODE" in fix
    assert "nvidia_compute_capability" in fix


def test_a_server_that_is_shown_no_card_is_not_told_to_mend_one():
    log = "failed to initialize CUDA: no CUDA-capable device is detected\nno usable GPU found\n"
    fix = start_failure("chat", "it has failed", f"{log}unknown model architecture").problems[0].fix
    assert "update" in fix and "nvidia-smi" not in fix
