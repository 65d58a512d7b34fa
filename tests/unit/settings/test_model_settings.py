"""What people paste for a model, and the settings of downloads."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from llamastead.base.problems import Refused
from llamastead.facts.proxies import parse_proxies
from llamastead.facts.transfers import endings, progress
from llamastead.settings.host import read_settings
from llamastead.settings.model_name import HubModel, parse_model
from tests.unit.hosts import plan


def server(**keys):
    return read_settings({"llama_servers": {"s": {"model": "O/R:Q8_0"} | keys}}).llama_servers["s"]


@pytest.mark.parametrize(
    ("pasted", "key"),
    [
        ("HF.co/O/R:ud-q4_k_xl", "o/r:UD-Q4_K_XL"),
        ("https://huggingface.co/o/r/tree/main/UD-Q4_K_XL/", "o/r:UD-Q4_K_XL"),
        ("https://huggingface.co/o/r/tree/main", "o/r:"),
        ("https://huggingface.co/o/r?local-app=llama.cpp", "o/r:"),
        ("o/r/a/m 1.gguf", "o/r:a/m 1.gguf"),
        ("hf://o/r/a/m 1.gguf", "o/r:a/m 1.gguf"),
        ("https://huggingface.co/o/r?show_file_info=a%2Fm%201.gguf&x=1", "o/r:a/m 1.gguf"),
        ("huggingface.co/o/r/blob/main/a/m%201.gguf", "o/r:a/m 1.gguf"),
        ("https://hf.co/o/r/resolve/main/a/m%201.gguf?download=true", "o/r:a/m 1.gguf"),
        ("https://hf.co/o/r/blob/refs/pr/7/m.gguf", "o/r@refs/pr/7:m.gguf"),
        ("https://hf.co/o/r/blob/refs%2Fpr%2F7/m.gguf", "o/r@refs/pr/7:m.gguf"),
    ],
)
def test_pasted_forms_name_one_pin(pasted, key):
    assert server(model=pasted).model.key == key


@given(st.lists(st.sampled_from([*"/:?#%. é", "o", "hf.co/", "blob", "m.gguf", "https://"])))
def test_any_text_is_a_model_a_path_or_a_refusal(parts):
    try:
        model = parse_model("".join(parts))
    except Refused as refused:
        assert refused.problems[0].fix
    else:
        assert model.repo.count("/") == 1 if isinstance(model, HubModel) else model[0] == "/"


@pytest.mark.parametrize(
    ("keys", "key"),
    [
        ({"draft": "true"}, "o/r: as draft for o/r:Q8_0"),
        ({"draft": "q4_0", "revision": "v2"}, "o/r@v2:Q4_0 as draft for o/r@v2:Q8_0"),
        ({"draft": "MTP/mtp-m.gguf"}, "o/r:MTP/mtp-m.gguf as draft for o/r:Q8_0"),
        (
            {"draft": "https://hf.co/o/r/blob/main/MTP/mtp-m.gguf"},
            "o/r:MTP/mtp-m.gguf as draft for o/r:Q8_0",
        ),
        ({"draft": "o/small:q4_0", "revision": "v2"}, "o/small:Q4_0 as draft"),
        ({"args": "-hfd o/small:Q4_0"}, "o/small:Q4_0 as draft"),
    ],
)
def test_a_draft_is_from_the_models_repository_unless_it_names_one(keys, key):
    assert server(**keys).draft.key == key


def test_a_projectors_url_is_its_path():
    assert server(mmproj="hf.co/o/r/resolve/main/mmproj-F16.gguf?x").mmproj == "mmproj-F16.gguf"


@pytest.mark.parametrize(
    ("file", "kind"),
    [("small.gguf", "simple"), ("mtp-m.gguf", "mtp"), ("m-DFlash-Q8_0.gguf", "dflash")],
)
def test_a_draft_is_switched_on_by_its_kind(file, kind):
    args = plan({f"file /srv/{file}": "1 1 1 1"}, {"draft": f"/srv/{file}"}).servers[0].args
    assert f"--model-draft /srv/{file} --spec-type draft-{kind} " in " ".join(args)


@pytest.mark.parametrize(
    ("given", "rate"),
    [
        *((text, 20_000_000) for text in ("20 MB/s", "20M", "20m", "160 Mbit/s", "160mbps", 2e7)),
        *((text, 2**20) for text in ("1 MiB/s", "1mib/s", "1024KiB", "1048576")),
        (0, 0),
    ],
)
def test_a_rate_is_read_in_bits_or_bytes(given, rate):
    assert read_settings({"llama_download_rate": given}).llama_download_rate == rate


@pytest.mark.parametrize(
    ("settings", "phrase"),
    [
        ({"llama_download_rate": "20 Mb/s"}, "bits or bytes"),
        ({"llama_download_rate": 20}, "below the minimum"),
        ({"llama_download_rate": "fast"}, "not a download rate"),
        ({"llama_download_connections": 0}, "is 0, but must be at least 1"),
        ({"llama_download_via": "nas"}, "controller"),
        ({"llama_proxy": "http://me:pw@proxy:3128"}, "/etc/environment"),
        ({"llama_model_sources": ["~/models"]}, "not an absolute path"),
        ({"llama_model_sources": ["/a"] * 65}, "up to 64"),
        ({"llama_model_archive": "/m/", "llama_models_dir": "/m"}, "the prune task deletes"),
    ],
)
def test_bad_download_settings_are_explained(settings, phrase):
    with pytest.raises(Refused, match=phrase):
        read_settings(settings)


def ticks(doing, *counts, later=0):
    rows = (f"{n}000 {c * 2**20} {doing} {2**32} {later} /m/a b.gguf" for n, c in enumerate(counts))
    return "\n".join(rows)


@pytest.mark.parametrize(
    ("said", "shown"),
    [
        (ticks("fetching", 0, 30, 96), "a b.gguf: 96 MiB of 4.0 GiB at 48.0 MiB/s, 1:23 left"),
        (
            ticks("fetching", 95, 96, later=2**30),
            "a b.gguf: 96 MiB of 4.0 GiB at 1.0 MiB/s, 1 h 23 min left with 1.0 GiB more to come",
        ),
        (ticks("fetching", 5, 5), "a b.gguf: 5 MiB of 4.0 GiB, stalled"),
        (ticks("fetching", 0, 9) + "\n" + ticks("copying", 1), "a b.gguf: copied 1 MiB of 4.0 GiB"),
        (ticks("checking", 0), "a b.gguf: checking its SHA-256"),
        ("", ""),
    ],
)
def test_progress_has_bytes_rate_and_time_left(said, shown):
    assert progress(said) == shown


@given(st.lists(st.sampled_from([*"\t\n 01.", "ended\t", "fetching", ticks("fetching", 1, 0)])))
def test_a_log_cut_anywhere_is_read_without_error(parts):
    log = "".join(parts)
    assert "\n" not in progress(log)
    assert all(f"ended\t{path}\t{end.kind}" in log for path, end in endings(log).items())


def test_the_last_ending_may_have_lost_its_empty_text():
    assert endings("ended\t/a\tok\tchecked\nended\t/b\tgone")["/b"].kind == "gone"


def test_the_hosts_proxy_variables_are_read_as_its_login_would():
    lines = [
        'http_proxy=""',
        "export HTTPS_PROXY='http://a:1' # office",
        "no_proxy=x",
        "NO_PROXY=y",
    ]
    found = parse_proxies([*lines, "#all_proxy=b", "my_proxy=c"])
    assert found == {"https_proxy": "http://a:1", "no_proxy": "x"}
    with pytest.raises(Refused, match="https_proxy has a user name or password") as caught:
        parse_proxies(["https_proxy=http://me:s3cret/word@proxy:3128"])
    assert "s3cret" not in str(caught.value)
