"""One small file of each kind, however it was saved, pasted or damaged."""

import ast
import json
import re
import textwrap
import time
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from llamastead.base.problems import Refused
from llamastead.commands.importing.pasted import MAX_PASTED
from llamastead.commands.importing.reading import import_text
from tests.lab.folder import Folder
from tests.unit.commands.importing.results import entry, imported, refusal, said

CASES = Path(__file__).parent / "cases"
TINY = "/data/gguf/tiny-Q4_K_M.gguf"
GRAPHS = {"env": {"GGML_CUDA_GRAPH_OPT": "1"}}
LONG = {"ctx-size": 65536, "n-gpu-layers": 99}
CONTAINED = {
    "model": TINY,
    "port": 9100,
    "listen": "127.0.0.1",
    "args": {"ctx-size": 12288, "n-gpu-layers": 99},
}
WINDOWS = {"model": "lab/Large-GGUF:UD-Q4_K_XL", "port": 8082, "args": LONG}
LARGE = {"model": "lab/Large-GGUF:Q4_K_M", "swap_group": "main", "args": LONG}
QUICK = {"swap_group": "main", "args": {"n-gpu-layers": 99}}
EXPECTED = {
    "llama.service": {
        "model": TINY,
        "port": 8082,
        "args": {"ctx-size": 4096, "chat-template-kwargs": '{"sure": "99%"}'},
    }
    | GRAPHS,
    "docker-run.txt": CONTAINED | {"mlock": True},
    "compose.yaml": {"writer": CONTAINED},
    "llama-swap.yaml": {"large": LARGE, "quick": QUICK | {"model": "lab/Quick-GGUF:Q8_0"}},
    "preset.ini": {"large": LARGE, "quick": QUICK | {"model": TINY}},
    "cmd.txt": WINDOWS,
    "powershell.txt": WINDOWS | GRAPHS,
    "background.txt": {"model": "lab/Quick-GGUF:Q8_0", "args": {"jinja": True, "ctx-size": 4096}},
}
TEXTS = {name: (CASES / name).read_text() for name in EXPECTED}
FORMS = {
    "as it is": lambda text: text,
    "from Windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "with blanks at the ends": lambda text: "\n\n" + text.replace("\n", "  \n").rstrip("\n"),
    "from Markdown": lambda text: f"```text\n{textwrap.indent(text, '    ')}```\n",
    "with no-break spaces": lambda text: text.replace(" ", "\u00a0"),
    "with long dashes": lambda text: text.replace(" --", " \u2013"),
    "with curly quotes": lambda text: re.sub(r'"([^"\\\n{} ]+)"', "\u201c\\1\u201d", text),
    "from a terminal": lambda text: f"ada@den:~$ cat it\n{text}ada@den:~$ ",
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", EXPECTED)
def test_each_kind_of_set_up_imports_to_its_entry(name, form):
    assert entry(FORMS[form](TEXTS[name])) == EXPECTED[name]


@pytest.mark.parametrize(
    ("name", "left_out"),
    [
        ("llama.service", ["User", "Restart", "[Install]", "LLAMA_CACHE"]),
        ("docker-run.txt", ["--rm", "--ulimit", "llama.cpp:server-cuda"]),
        ("compose.yaml", ["page"]),
        ("llama-swap.yaml", ['large: Its "ttl" of 10m']),
        ("background.txt", ["redirection"]),
    ],
)
def test_what_is_left_out_is_named(name, left_out):
    notes = said(imported(TEXTS[name]))
    assert [each for each in left_out if each not in notes] == []


def test_a_file_is_read_by_its_name_and_with_its_variables(tmp_path):
    folder = Folder(tmp_path / "mine")

    def run(*arguments):
        return folder.run("llamastead", "import", *arguments)

    printed = run(CASES / "compose.yaml").succeeds().stdout
    assert ast.literal_eval(printed) == {"llama_servers": EXPECTED["compose.yaml"]}
    run("compose.yml").fails("compose.yml cannot be read")

    unit = "[Service]\nEnvironmentFile=/etc/default/llama\nExecStart=llama-server $ARGS\n"
    file = tmp_path / "llama"
    file.write_bytes(b'\xef\xbb\xbf; old\r\n# A=1\r\nARGS="-m /m.gguf \\\r\n -c 8"\r\nB=$HOME\r\n')
    ran = run(unit, "--env-file", file, "--json").succeeds()
    assert json.loads(ran.stdout) == {"model": "/m.gguf", "args": {"ctx-size": 8}}
    assert "To fill in: B takes its value" in ran.stderr
    file.write_text("A=1\nnot a variable\n")
    run(unit, "--env-file", file).fails("line 2 of")


PIECES = [
    *" \n\t\\'\"`^$%(){}[]<>|&*!;:,#=-~/@",
    "",
    "${",
    "$$",
    ": ",
    "- ",
    "\\x00",
    "\\ud800",
    "\n  ",
]


@settings(max_examples=400)
@given(st.sampled_from(list(TEXTS.values())), st.data())
def test_a_damaged_file_is_refused_or_gives_what_a_deploy_accepts(text, data):
    for _ in range(data.draw(st.integers(1, 3))):
        at, length = data.draw(st.integers(0, len(text))), data.draw(st.integers(0, 12))
        text = text[:at] + data.draw(st.sampled_from(PIECES)) + text[at + length :]
    try:
        import_text(text)
    except Refused as refused:
        assert all(problem.cause and problem.fix for problem in refused.problems)
    else:
        imported(text)


def doubling(line, count=40):
    return "".join(line.format(n=n + 1, before=n) for n in range(count))


@pytest.mark.parametrize(
    ("text", "phrase"),
    [
        ("x" * (MAX_PASTED + 1), "longer than 250000"),
        ("a;" * 2001, "more than 2000 commands"),
        ("A0=x\n" + doubling("A{n}=$A{before}$A{before}\n"), "expand to more than"),
        ("docker run i " * 20, "more than 8 deep"),
        ("services: " + "[" * 32 + "]" * 32, "nested more than 32"),
        ("services:\nx0: &a0 x\n" + doubling("x{n}: &a{n} [*a{before}, *a{before}]\n"), "aliases"),
        ("services: &a {b: *a}", "aliases"),
        ("services:\n" + doubling("  s{n}: {{image: x}}\n", 501), "more than 500 services"),
        ("services:\n" + doubling("  s{n}: {{image: llama.cpp}}\n", 65), "more than 64 servers"),
        ("services: {a: {image: '" + "${a:-" * 9 + "}" * 9 + "'}}", "more than 4 deep"),
        ("services: {a: {image: x, extends: a}}", "more than 8 deep"),
        ("macros: {a: '${a}'}\nmodels: {m: {cmd: '${a}'}}", "uses itself"),
        ("macros: {a: '${a}${a}'}\nmodels: {m: {cmd: '${a}'}}", "expand to more than"),
        ("llama-server.exe " + "\\" * 101 + "x", "100 backslashes"),
        ("llama-server" + " -a" * 2000, "more than 500 options"),
    ],
    ids=lambda value: value[:20],
)
def test_text_past_a_limit_is_refused(text, phrase):
    assert phrase in refusal(text)


@pytest.mark.parametrize(
    "start",
    [
        "llama-server ",
        "@echo off\nllama-server ",
        "$a=1\nllama-server ",
        "docker run ",
        "[Service]\nExecStart=llama-server ",
        "[a]\nmodel = ",
        "services:\n a:\n  image: llama.cpp\n  command: |\n   ",
    ],
)
def test_no_long_text_takes_long(start):
    for piece in (" ", "\n", "${a:-", '"\\', "(", "%a", "<<a", "a=(", "@", "a"):
        began = time.process_time()
        with suppress(Refused):
            import_text(start + piece * (40_000 // len(piece)))
        assert time.process_time() - began < 2, piece
