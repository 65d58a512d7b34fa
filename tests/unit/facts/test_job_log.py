import pytest
from hypothesis import given
from hypothesis import strategies as st

from llamastead.facts.job_log import first_error, progress

NOISE = [
    "-- Performing Test HAVE_ERROR_H - Failed",
    "[3/9] Building CXX object error.cpp.o",
    "FAILED: a.o",
    "ccache g++ -Werror=return-type -c a.cpp",
    "a.cpp:1:1: warning: unused variable 'error'",
]


@pytest.mark.parametrize(
    "error",
    [
        "a.cpp:9:3: error: 'x' was not declared in this scope",
        "a.cu(12): error: identifier is undefined",
        "g++: fatal error: Killed signal terminated program cc1plus",
        "nvcc fatal   : Unsupported gpu architecture 'compute_120'",
        "CMake Error at CMakeLists.txt:5 (message):",
        "ld: a.o: undefined reference to `f'",
        "Error! Bad return status for module build on kernel: 6.17.2 (x86_64)",
    ],
)
@given(st.lists(st.sampled_from(NOISE)))
def test_the_first_real_error_is_found_among_noise(error, noise):
    log = [*noise, error, "  its detail", "collect2: error: a later one", "ninja: build stopped"]
    assert first_error("\n".join(log)) == [error, "  its detail"]


def test_progress_is_the_latest_step_or_stage():
    assert progress("== Compiling\n[1/9] a\n[2/9] b\na warning\n") == "step 2 of 9"
    assert progress("[9/9] b\n== Installing\n") == "Installing"
