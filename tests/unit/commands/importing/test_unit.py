import pytest
from hypothesis import given
from hypothesis import strategies as st

from llamastead.commands.importing.unit import read_sections, split_line
from tests.unit.commands.importing.results import KEY, SECRET, entry, gaps, imported, refusal, said

PLAIN = {"model": "/srv/m.gguf", "args": {"ctx-size": 8}}
START = "ExecStart=/bin/llama-server -m /srv/m.gguf"


def test_drop_ins_replace_and_add_as_in_systemd():
    text = f"""\
$ systemctl cat llama
# /etc/systemd/system/llama.service
[Service]
Environment=OLD=1
{START} --jinja
ExecStartPre=/bin/llama-server --version

# /etc/systemd/system/llama.service.d/override.conf
[Service]
Environment=
Environment=A=1 "B=two words" C=3
Environment=A=4
UnsetEnvironment=C
ExecStart=
{START} -c 8
"""
    assert entry(text) == PLAIN | {"env": {"A": "4", "B": "two words"}}
    assert "ExecStartPre" in said(imported(text))


@pytest.mark.parametrize(
    "lines",
    [
        f"{START} \\\n# --jinja \\\n; -b 1\n  -c 8 \\\n\nUser=x",
        f"{START} \\ \n  -c\\\n8",
        'ExecStart = -/bin/llama-server "-m" "/srv/m.gguf" "--ctx-size" "8"',
        "ExecStart=@/bin/llama-server chat -m /srv/m.gguf -c 8",
        "WorkingDirectory=/srv\nExecStart=%h/bin/llama-server -m m.gguf -c 8",
        'Environment=D=/srv "MORE=-c 8" NONE=\nExecStart=llama-server -m ${D}/m.gguf $MORE $NONE',
        "Environment=C=8\nExecStart=/bin/sh -c 'cd /srv && exec llama-server -m m.gguf -c \"$C\"'",
        "ExecStart=/bin/bash -lc 'C=8; llama-server -m /srv/m.gguf -c $${C} >> /var/log/l 2>&1'",
        "ExecStart=/usr/bin/env LLAMA_ARG_CTX_SIZE=8 llama serve -m /srv/m.gguf",
        "ExecStart=/bin/true ; /usr/bin/numactl --interleave=all llama-server -m /srv/m.gguf -c 8",
    ],
)
def test_a_command_line_means_what_it_does_to_systemd(lines):
    assert entry(f"[Service]\n{lines}\n") == entry(lines) == PLAIN


@pytest.mark.parametrize(
    ("written", "value"),
    [
        (r"blk\.(1|2)\.ffn=CPU", r"blk\.(1|2)\.ffn=CPU"),
        (r"'a\tb\\c\s\x41\101\u00e9\xc3\xa9'", "a\tb\\c AA\u00e9\u00e9"),
        ("a$$b$c", "a$b$c"),
        ("5%%,6%", "5%,6%"),
        (r"\;", ";"),
        ("';'", ";"),
        ("#x>y&", "#x>y&"),
    ],
)
def test_a_value_is_unquoted_by_systemds_rules_and_not_a_shells(written, value):
    assert entry(f"[Service]\n{START} --x-y {written}")["args"] == {"x-y": value}


def test_what_only_the_host_knows_is_to_be_filled_in():
    result = imported("[Service]\nExecStart=llama-server -m %h/m.gguf --port 80%i -c ${C} -t 2")
    assert result.entry == {"args": {"threads": 2}}
    for phrase in ("It is $HOME/m.gguf", "--port takes", "It is $C"):
        assert phrase in gaps(result)


def test_an_environment_file_is_asked_for_and_then_overrides_the_units_variables():
    text = f"[Service]\nEnvironmentFile=-/etc/default/llama\nEnvironment=A=1\n{START} $MORE\n"
    assert "--env-file llama" in gaps(imported(text))
    assert "The options in $MORE" in gaps(imported(text))
    files = {"llama": {"A": "2", "MORE": "-c 8", "LLAMA_API_KEY": SECRET}}
    assert entry(text, files) == PLAIN | {"env": {"A": "2"}, "api_key": KEY}


def test_a_unit_that_runs_a_container_is_read_through_it():
    text = """\
[Service]
Environment=DIR=/srv DOCKER_HOST=x
ExecStartPre=-/usr/bin/docker rm -f %n
ExecStart=/usr/bin/docker run --name %n -v ${DIR}:/m -p 127.0.0.1:81:8080 \\
    example.org/llama.cpp:server -m /m/m.gguf -c 8
"""
    assert entry(text) == PLAIN | {"port": 81, "listen": "127.0.0.1"}


def test_podmans_container_file_is_read_as_the_command_that_it_stands_for():
    text = """\
[Container]
Image=example.org/llama.cpp:server-cuda
AddDevice=nvidia.com/gpu=1
Volume=/srv:/m:ro,Z
PublishPort=81:8080
Environment=A=1 "B=2 3"
PodmanArgs=--env C=4
AutoUpdate=registry
Exec=-m /m/m.gguf \\
  -c ${CTX}

[Service]
Environment=CTX=8
"""
    more = {"port": 81, "listen": "0.0.0.0", "api_key": KEY, "gpus": [1]}
    assert entry(text) == PLAIN | more | {"env": {"A": "1", "B": "2 3", "C": "4"}}
    assert "AutoUpdate" in said(imported(text))


@pytest.mark.parametrize(("mark", "dollar"), [("'EOF'", "$"), ("EOF", "\\$")])
def test_a_unit_that_a_guide_writes_with_tee_is_read_as_the_file_would_be(mark, dollar):
    text = f"""\
sudo tee /etc/systemd/system/llama.service > /dev/null <<{mark}
[Service]
Environment=C=8
{START} \\
  -c {dollar}{{C}}
EOF
sudo systemctl enable --now llama
"""
    assert entry(text) == PLAIN


@pytest.mark.parametrize(
    ("lines", "phrase"),
    [
        (f"{START}\n  --api-key={SECRET}", "line 3 of the unit is not a setting"),
        (f"{START} \\\n\n  -c 8", "line 4 of the unit"),
        (f"{START} --jinja # on", "after --jinja that is not an option"),
        (f"{START} '{SECRET}", "ExecStart=: it has a quote"),
        (f"Environment=A=b {SECRET}\n{START}", "not NAME=value"),
        (f"{START}\n{START}", "2 servers"),
        (f"# /a.service\n{START}\n# /b.service\nEnvironment=A=1", "several units"),
        ("ExecStart=/opt/start.sh", "import that script"),
    ],
)
def test_a_unit_that_is_unclear_is_refused(lines, phrase):
    assert phrase in refusal(f"[Service]\n{lines}\n")


@given(
    st.lists(st.text(" \t\n\\'\"%$#;=a\u00e9", max_size=8), min_size=1, max_size=4),
    st.sampled_from([" ", "\t", " \\\n", "\\\n# x \\\n  "]),
    st.sampled_from("'\""),
)
def test_quoted_words_come_back_over_continued_lines(words, gap, quote):
    escapes = str.maketrans({"\\": "\\\\", quote: f"\\{quote}", "\n": "\\n", "%": "%%"})
    value = gap.join(quote + word.translate(escapes) + quote for word in words)
    (line,) = read_sections(f"[Service]\nExecStart={value}\nUser=x")["Service"]["ExecStart"]
    assert split_line(line) == words


@pytest.mark.parametrize("secret", ["key,type=env,target=LLAMA_API_KEY", "LLAMA_API_KEY,type=env"])
def test_a_key_that_podman_keeps_is_still_asked_for(secret):
    text = f"[Container]\nImage=llama.cpp\nSecret={secret}\nExec=-hf o/r:Q8_0"
    assert entry(text)["api_key"] == KEY
