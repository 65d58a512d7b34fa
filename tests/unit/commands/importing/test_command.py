import ast
import json
import re
import shlex
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from llamastead.base.problems import Refused
from llamastead.commands.importing.reading import import_text
from llamastead.formats.python_literal import as_python
from llamastead.planning.servers.translation import translate
from llamastead.settings.args import MAX_TEXT
from llamastead.settings.option_names import long_name
from llamastead.settings.server import read_server
from tests.lab.folder import Folder
from tests.unit.commands.importing.results import gaps, said

LONG = """\
    LLAMA_ARG_CONTEXT_SHIFT=1 llama-server -ngl 99 -fa 1 -c 163840 --cache-type-k q4_0
      --cache-type-v q4_0 --swa-full --ctx-checkpoints 64 --kv-unified --context-shift
      --cache-reuse 512 --reasoning-format deepseek-legacy --perf --no-warmup --mlock
      --slot-prompt-similarity 0.0 -np 1 -b 512 -ub 256 -t 8 -tb 8 --threads-http 8 --no-mmap
      --jinja --port 11433 --host 0.0.0.0
"""
LAPTOP = """\
    llama serve --model Qwen3.8-27B-UD-IQ3_XXS.gguf --mmproj mmproj-BF16.gguf --cache-type-k q4_0
      --cache-type-v q4_0 --n-gpu-layers all --gpu-layers-draft all --flash-attn on
      --spec-type draft-mtp,ngram-mod --spec-draft-n-max 2 --top-p 0.95 --top-k 20 --min-p 0.0
      --temp 1.0 --ctx-size 32000 --load-mode mlock
      --chat-template-kwargs '{"preserve-thinking": true, "reasoning_effort": "medium"}'
"""
SMALL = "llama-server -hf unsloth/Qwen3.5-4B-GGUF:Q8_0 -c 16384 -fa on --jinja -ngl 99"
BASE = "llama-server -hf o/r:Q8_0"


def meaning(entry):
    server = read_server("chat", entry)
    options = [replace(o, flag=long_name(o.flag)) for o in translate(server, None).options]
    return server.model_copy(update={"args": ()}), options


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """In a process of its own: the command line's imports would patch this one for gevent."""
    folder = Folder(tmp_path_factory.mktemp("import") / "mine")
    return lambda *arguments, **options: folder.run("llamastead", "import", *arguments, **options)


@pytest.mark.parametrize(
    ("command", "model"),
    [
        (LONG, "o/r:Q8_0"),
        (LAPTOP, "o/r:Qwen3.8-27B-UD-IQ3_XXS.gguf"),
        (SMALL, None),
        ("-ngl 99 --n-cpu-moe 36 --no-mmap --mlock --cache-type-k q4_0", "o/r:Q8_0"),
        ("-ngl 999 -c 4096 -np 1 --port 8081", "o/r:Q8_0"),
    ],
)
def test_a_published_command_means_the_same_as_its_entry(command, model):
    imported = import_text(command)
    assert ['Set "model"' in gap for gap in imported.to_fill_in] == [True] * bool(model)
    filled = {"api_key": False} | ({"model": model} if model else {})
    as_args = command.replace("--model Qwen", "-hf o/r:Qwen")
    assert meaning(imported.entry | filled) == meaning({"args": as_args} | filled)
    assert isinstance(imported.entry["args"], dict)


@pytest.mark.parametrize(
    ("command", "name", "left_out"),
    [
        (LONG, "qwen3.5-35b-16gb", []),
        (LAPTOP, "qwen3.8-27b-16gb", ["--load-mode", "--chat-template-kwargs"]),
        (SMALL, "qwen3.5-4b", []),
    ],
)
def test_a_profile_has_the_options_of_its_published_command(command, name, left_out):
    entry = import_text(command.replace("-fa 1", "-fa on")).entry | {"model": "o/r:Q8_0"}
    missing = [o for o in meaning(entry)[1] if o not in meaning({"profile": name})[1]]
    assert [option.flag for option in missing] == left_out


@pytest.mark.parametrize(
    "command",
    [
        "PROGRAM -c 8 --jinja",
        "$ ./build/bin/PROGRAM --ctx-size=8 --jinja",
        "(venv) me@box:~/x$ $HOME/bin/PROGRAM -c 8 --jinja",
        "sudo -E -u llama env nohup /opt/PROGRAM -c 8 --jinja > s.log 2>&1 &",
        "taskset -c 0-7 PROGRAM -c 8 &>>s.log --jinja </dev/null | tee x",
        "cd llama.cpp && llama serve -hf o/r:Q8_0 -c 8 --jinja; curl -s x",
        "\ufeff```bash\r\n# start it\r\nPROGRAM \\ \r\n  -c 8 \\\r\n  --jinja\r\n```\r\n",
        "PROGRAM \\\n> -c 8 \\\n> --jinja \\",
        "PROGRAM\n    -c\n    8   # context\n  # -b 1 \\\n--jinja\ncurl -s x",
        "PROGRAM ^\n -c 8 `\n --jinja",
        "PROGRAM \\ -c 8 \\ --jinja",
        "`PROGRAM -c 8 --jinja`",
        "PROGRAM\u00a0\u2013c\u202f\u201c8\u2033 \u2014jin\u200bja",
        "PROGRAM \u2013ctx\u2011size \u20188\u2019 \u2013-jinja",
        "PROGRAM -c 4 --no-jinja --CTX_SIZE 8 --jinja",
        "export LLAMA_ARG_CTX_SIZE=8\nPROGRAM --jinja",
        "LLAMA_ARG_CTX_SIZE=4 PROGRAM -c 8 --jinja",
    ],
)
def test_what_a_page_or_a_shell_puts_around_a_command_is_left_out(command):
    imported = import_text(command.replace("PROGRAM", BASE))
    assert imported.entry == {"model": "o/r:Q8_0", "args": {"ctx-size": 8, "jinja": True}}
    assert not imported.to_fill_in


@pytest.mark.parametrize(
    ("written", "value"),
    [
        ("\u2018{\u201ca\u201d: false}\u2019", '{"a": false}'),
        ("'{\u201ca\u201d: false}'", '{"a": false}'),
        ('"{\\"a\\": \\"\\$1\\"}"', '{"a": "$1"}'),
        ('\'{"a": "\u201cb\u201d \u2014"}\'', '{"a": "\u201cb\u201d \u2014"}'),
        ("'$(id) $HOME; #'", "$(id) $HOME; #"),
        ("blk.(1|2).ffn_.*_exps$=CPU", "blk.(1|2).ffn_.*_exps$=CPU"),
        ('"--not-an-option"', "--not-an-option"),
        ("\u22121", -1),
        ("0.60", "0.60"),
        ("''", ""),
    ],
)
def test_a_value_is_kept_exactly(written, value):
    assert import_text(f"{BASE} --x-y {written}").entry["args"] == {"x-y": value}


@pytest.mark.parametrize(
    ("options", "entry", "phrase"),
    [
        ("--hf-repo o/r:Q8_0 -hff a/b.gguf", {"model": "o/r:a/b.gguf"}, '"mmproj": True'),
        ("-hf o/r --no-mmproj", {"model": "o/r"}, "Q4_K_M, else Q8_0"),
        ("-hf o/r:Q8_0 -mm x/p.gguf", {"model": "o/r:Q8_0", "mmproj": "p.gguf"}, "repository"),
        ("-m /m.gguf -mm p.gguf", {"model": "/m.gguf"}, 'Set "mmproj"'),
        ("-m /m.gguf -hfd o/d:Q4_0 -a qwen", {"model": "/m.gguf", "draft": "o/d:Q4_0"}, '"qwen"'),
        ("-m /m.gguf -lv 1 --log-disable", {"model": "/m.gguf"}, "a deploy needs the full log"),
        ("-m /m.gguf -t $(nproc --all)", {"model": "/m.gguf"}, "--threads takes its value from"),
        ('-m /m.gguf -c "${N}" --port `x y`', {"model": "/m.gguf"}, "--port takes its value from"),
        ("-m /m.gguf --lora ~/l", {"model": "/m.gguf", "args": {"lora": "~/l"}}, "absolute path"),
        (
            "-mu https://hf.co/o/r/resolve/main/m.gguf?download=true",
            {"model": "https://hf.co/o/r/resolve/main/m.gguf"},
            "projector",
        ),
        (
            "-m /m.gguf --host ::",
            {"model": "/m.gguf", "listen": "::", "api_key": {"env": "LLAMA_API_KEY"}},
            '"api_key": False',
        ),
    ],
)
def test_what_an_entry_cannot_say_as_the_command_did_gets_a_remark(options, entry, phrase):
    imported = import_text(f"llama-server {options}")
    assert imported.entry == entry
    assert phrase in said(imported)
    read_server("chat", imported.entry)


@pytest.mark.parametrize(
    "model",
    ["m.gguf", "models/qwen/m.gguf", "a/b", "../m.gguf", "~/m.gguf", "/home/$USER/m", "<a model>"],
)
def test_a_path_that_means_nothing_on_the_host_cannot_be_deployed_by_mistake(model):
    imported = import_text(f"llama-server -m {model} -c 8")
    assert 'Set "model"' in imported.to_fill_in[-1]
    with pytest.raises(Refused, match='"model"'):
        read_server("chat", imported.entry)


@pytest.mark.parametrize(
    "command",
    [f"{BASE} --cache-type-v q3_0", f"{BASE} -ctkd q3_0", f"LLAMA_ARG_CACHE_TYPE_K=q3_0 {BASE}"],
)
def test_a_cache_type_that_llama_cpp_lacks_is_to_be_filled_in(command):
    assert 'no cache type q3_0, so a deploy would refuse it. Did you mean "q4_0"?' in gaps(
        import_text(command)
    )
    assert not import_text(command.replace("q3_0", "q4_0")).to_fill_in


@pytest.mark.parametrize(
    ("command", "names"),
    [
        (SMALL, ["qwen3.5-4b"]),
        (SMALL.replace("-fa on", "-fa 1 --temp 1").replace("Q8_0", "q8_0"), ["qwen3.5-4b"]),
        (LONG, ["qwen3.5-35b-16gb"]),
        (LAPTOP, ["qwen3.8-27b-16gb"]),
        (SMALL.replace("16384", "8192"), []),
        (SMALL.replace("--jinja", "--no-jinja"), []),
        (SMALL.replace("Q8_0", "Q4_K_M"), []),
        ("llama-server -hf unsloth/Qwen3.5-4B-GGUF:Q8_0 --jinja", []),
        ("-ngl 999 -c 4096 -np 1", []),
    ],
)
def test_a_command_that_is_one_of_our_profiles_is_named_so(command, names):
    assert re.findall(r'"profile": "(.*?)"', said(import_text(command))) == names


def test_the_remark_on_a_profile_says_how_it_differs():
    remarks = said(import_text(f"{SMALL} --top-k 20 --no-warmup"))
    assert "adds min-p, presence-penalty, repeat-penalty, temp, top-p." in remarks
    assert "lacks warmup." in remarks


def test_variables_become_keys_where_a_key_covers_them():
    variables = "LLAMA_ARG_HF_REPO=o/r:Q8_0 LLAMA_ARG_PORT=9 LLAMA_ARG_MLOCK=1 A='b c' B=~/x"
    imported = import_text(f"{variables} LLAMA_CACHE=x \\\n llama-server")
    assert imported.entry == {"model": "o/r:Q8_0", "port": 9, "mlock": True, "env": {"A": "b c"}}
    assert [gap.split()[0] for gap in imported.to_fill_in] == ["B"]


def test_options_that_add_up_all_stay():
    command = f"{BASE} -ot 'a b=CPU' -ot c=CPU --control-vector-layer-range 1 2 -r '-x'"
    assert [(o.flag, *o.values) for o in meaning(import_text(command).entry)[1]] == [
        ("--override-tensor", "a b=CPU"),
        ("--override-tensor", "c=CPU"),
        ("--control-vector-layer-range", "1", "2"),
        ("--reverse-prompt", "-x"),
    ]


@pytest.mark.parametrize(
    ("command", "variable"),
    [
        (f"{BASE} --api-key hunter2", "LLAMA_API_KEY"),
        (f"{BASE} --api_key=hunter2 --api-key -hunter2", "LLAMA_API_KEY"),
        (f"{BASE} \u2013api-key \u201chunter2\u201d", "LLAMA_API_KEY"),
        (f"{BASE} --jinja '--api-key=hunter2'", "LLAMA_API_KEY"),
        (f"{BASE} --api-key $(echo hunter2)", "LLAMA_API_KEY"),
        (f"LLAMA_API_KEY=hunter2 {BASE}", "LLAMA_API_KEY"),
        (f'export MY_KEY=hunter2; {BASE} --api-key "$MY_KEY"', "MY_KEY"),
        (f"HF_TOKEN=hunter2 {BASE} -hft hunter2", None),
        (f"https_proxy=http://me:hunter2@proxy {BASE} --apikey hunter2", None),
        (f"{BASE} --connect-code hunter2", None),
        ("llama-server -mu https://me:hunter2@hf.co/o/r/resolve/main/m.gguf", None),
    ],
)
def test_a_secret_becomes_a_reference_and_is_printed_nowhere(command, variable):
    imported = import_text(command)
    assert "hunter2" not in repr(imported)
    assert imported.entry.get("api_key") == (variable and {"env": variable})


@pytest.mark.parametrize(
    ("command", "phrase"),
    [
        ("\n", "the text is empty"),
        ("llama-cli -m m.gguf", 'no "llama-server"'),
        ("sudo systemctl restart llama-server", 'no "llama-server"'),
        (f"{BASE} &\n{BASE}", "2 servers"),
        (f"{BASE} \\\n --api-key 'hunter2", "line 2 has a quote"),
        (f"{BASE} --api-key a hunter2", "after --api-key and its value"),
        (f"{BASE} $MORE", "is a shell variable"),
        (f"{BASE} --port", "--port has no value"),
        (f"{BASE} --port 99999", "65535"),
        (f"{BASE} -c 64k", "whole number"),
        (f"{BASE} --mlock false", "after --mlock that is not an option"),
        (f"{BASE} -fa off -ctv q8_0", "needs flash attention"),
        ("llama-server -hf model.gguf", "names no model"),
        ("llama-server \udcff", "not UTF-8"),
        pytest.param(f"{BASE} " + "x" * 5 * MAX_TEXT, "longer than", id="long"),
        *(
            pytest.param(piece * (MAX_TEXT // 2), 'no "llama-server"', id=piece)
            for piece in ("$(", "@@", "${", "a/")
        ),
    ],
)
def test_a_refusal_gives_its_cause(command, phrase):
    with pytest.raises(Refused) as caught:
        import_text(command)
    assert phrase in str(caught.value)
    assert "hunter2" not in str(caught.value)


def test_the_text_is_never_run(run, tmp_path):
    touch = f"touch {tmp_path}/ran"
    run(f"A=`{touch}` {BASE} -t $({touch}) > {tmp_path}/log; {touch}").succeeds()
    assert not list(tmp_path.iterdir())


def test_the_entry_is_alone_on_standard_output_as_python_or_json(run):
    entry = import_text(LAPTOP).entry
    ran = run(answer=LAPTOP).succeeds()
    assert ast.literal_eval(ran.stdout) == entry
    assert "To fill in: " in ran.stderr
    assert json.loads(run("-", "--json", answer=LAPTOP).stdout) == entry
    assert json.loads(run("--json", "-hf o/r:Q8_0").stdout) == {"model": "o/r:Q8_0"}


def test_a_refusal_exits_1_and_bad_usage_2(run):
    assert run("llama-cli -m m.gguf").fails("llama-server").stdout == ""
    assert run("llama-server", "-c", "8").code == 2


numbers = st.integers(0, 10**6).map(str)
texts = st.text(st.characters(categories="LNPS", include_characters=" \n'\"\\$#"), max_size=12)
texts = texts.filter(lambda text: not text.startswith(("-", "{", "[")))
VALUES = {
    ("-c", "--ctx-size"): numbers,
    ("-ngl", "--gpu-layers"): numbers | st.just("-1"),
    ("-tb", "--threads-batch"): numbers,
    ("--port",): st.integers(1, 65535).map(str),
    ("--temp",): st.from_regex(r"[0-9]\.[0-9]{1,6}", fullmatch=True),
    ("-fa", "--flash-attn"): st.sampled_from(["on", "off", "1", None]),
    ("--reasoning-budget-message",): texts,
    ("-ot", "--override-tensor"): texts,
    ("--jinja", "--no-jinja"): st.none(),
    ("-kvu", "-no-kvu"): st.none(),
    ("--mlock",): st.none(),
    ("--no-mmap",): st.none(),
}


@st.composite
def commands(draw):
    """One command as a shell needs it, and as a page might show it."""
    groups = draw(st.lists(st.sampled_from(list(VALUES)), unique=True))
    groups += [("-ot", "--override-tensor")] * draw(st.integers(0, 1))
    variable = draw(texts.filter(lambda text: "'" not in text and not text.startswith("~")))
    clean = shown = f"A={shlex.quote(variable)} {BASE}"
    shown = draw(st.sampled_from(["", "$ ", "sudo ", "nohup env "])) + shown
    for names in groups:
        flag, value = draw(st.sampled_from(names)), draw(VALUES[names])
        quoted = "" if value is None else f" {shlex.quote(value)}"
        clean += f" {flag}{quoted}"
        shown += draw(st.sampled_from([" ", "\u00a0", " \\\n", " \\  \r\n  ", "\n    "]))
        shown += draw(
            st.sampled_from([flag, *(dash + flag.lstrip("-") for dash in "\u2013\u2014")])
        )
        shown += quoted
    return clean, shown + draw(st.sampled_from(["", "\n", " &", " > log 2>&1"]))


@given(commands())
def test_any_command_means_the_same_as_the_python_that_is_printed_for_it(command):
    clean, shown = command
    entry = ast.literal_eval(as_python(import_text(shown).entry))
    assert meaning(entry) == meaning({"args": clean})


PIECES = [*" \n\\'\"`$(){}<>|&;#=-~/\u201c\u2019\u2013", "a", "1", " -m ", " -hf ", " --port "]


@given(st.lists(st.sampled_from(PIECES)).map("".join))
def test_any_text_is_refused_or_accepted_or_says_what_to_fill_in(text):
    try:
        imported = import_text(f"llama-server {text}")
    except Refused as refused:
        assert all(problem.cause and problem.fix for problem in refused.problems)
    else:
        assert imported.to_fill_in or read_server("chat", imported.entry)
