"""Files that options name by a relative path."""

import hashlib
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from llamastead.base.layout import COPIES, LARGEST_COPY
from llamastead.facts.launch_migration import migrate
from llamastead.formats.path_lists import join_paths, split_paths
from llamastead.planning.servers.server import url
from tests.unit.hosts import plan, refusal

TEXT = "{{ é }}\nline\n"
PEM = b"-----BEGIN PRIVATE KEY-----\nc2VjcmV0\n-----END PRIVATE KEY-----\n"


def copy(content):
    return f"{COPIES}/{hashlib.sha256(content).hexdigest()}"


def planned(folder, sections=None, **entry):
    whole = plan(sections, entry, folder=folder)
    assert not whole.problems
    return whole.servers[0]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("name", ["t.jinja", "./t.jinja", " t.jinja "])
def test_text_as_editors_save_it_gives_the_same_generation(tmp_path, encoding, name):
    (tmp_path / "t.jinja").write_text(TEXT, encoding="utf-8")
    clean = planned(tmp_path, args={"chat-template-file": "t.jinja"})
    assert copy(TEXT.encode()) in clean.args
    assert migrate(clean.generation.launcher) == clean.generation.launch
    (tmp_path / "t.jinja").write_text(TEXT, encoding=encoding, newline="\r\n")
    assert planned(tmp_path, args={"chat-template-file": name}).generation == clean.generation


def test_a_list_keeps_its_scales_and_its_files_on_the_host(tmp_path):
    (tmp_path / "a,b.gguf").write_bytes(content := b"\xef\xbb\xbf\r\n")
    host = {
        "named /srv/c.gguf": "7 2.5 1 1",
        "access /srv/c.gguf": "/srv/c.gguf\nreadable\nreachable",
    }
    args = {"control-vector-scaled": '"a,b.gguf:-0.5",/srv/c.gguf:2', "slot-save-path": "slots"}
    server = planned(tmp_path, host, args=args)
    assert {f"{copy(content)}:-0.5,/srv/c.gguf:2", "slots"} <= {*server.args}
    assert server.bad_file is None


def test_variables_name_files_too_and_an_edit_ends_a_rollback(tmp_path):
    (tmp_path / "k.pem").write_bytes(PEM)
    env = dict.fromkeys(["LLAMA_ARG_SSL_KEY_FILE", "LLAMA_ARG_SSL_CERT_FILE"], "k.pem")
    server = planned(tmp_path, env=env)
    assert server.settings.env == dict.fromkeys(env, copy(PEM))
    assert url(server.settings).startswith("https://")
    (tmp_path / "k.pem").write_bytes(PEM * 2)
    assert planned(tmp_path, env=env).intent != server.intent


@pytest.mark.parametrize(
    ("flag", "name", "phrase"),
    [
        ("grammar-file", "gone", "there is no file {}/gone, which --grammar-file names"),
        ("grammar-file", "large", "{}/large, which --grammar-file names, is larger than 16 MiB"),
        ("grammar-file", "empty", "is empty"),
        ("grammar-file", "pipe", "is not a regular file"),
        ("grammar-file", ".", "is not a regular file"),
        ("grammar-file", "x" * 5000, "cannot be read"),
        ("model-draft", "d-00001-of-00002.gguf", "one of several shards"),
        ("ssl-key-file", "plain", "is not a PEM file"),
        ("ssl-key-file", PEM.decode(), "is given a file's content"),
    ],
    ids=lambda value: value[:20],
)
def test_a_file_that_cannot_be_sent_fails_the_plan(tmp_path, flag, name, phrase):
    with (tmp_path / "large").open("wb") as large:
        large.truncate(LARGEST_COPY + 1)
    (tmp_path / "empty").touch()
    (tmp_path / "plain").write_text("text")
    os.mkfifo(tmp_path / "pipe")
    said = refusal(server={"args": {flag: name}}, folder=tmp_path)
    assert phrase.format(tmp_path) in said and "c2VjcmV0" not in said


@given(
    st.lists(st.tuples(st.text('a/,:" 1.', min_size=1), st.sampled_from(["1", "-0.5", "1e-05"])))
)
def test_a_list_of_paths_reads_back_as_it_was_written(parts):
    assert split_paths(join_paths(parts), scaled=True) == parts
