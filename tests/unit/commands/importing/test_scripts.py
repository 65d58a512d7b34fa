"""Scripts of a POSIX shell, of cmd and of PowerShell."""

import subprocess

import mslex
import pytest
from hypothesis import given
from hypothesis import strategies as st

from llamastead.commands.importing import posix, windows
from llamastead.commands.importing.scope import Scope
from tests.unit.commands.importing.results import SECRET, entry, gaps, imported, refusal, said

PLAIN = {"model": "/srv/m.gguf", "args": {"ctx-size": 8, "jinja": True}}
HUB = PLAIN | {"model": "o/r:Q8_0"}


def words(shell, text, **variables):
    return [w.text for each in shell(text, Scope(known=variables)) for w in each.words]


@pytest.mark.parametrize(
    "script",
    [
        '#!/bin/sh\nset -eu\nD=/srv\nM="$D/m.gguf"\nexec llama-server -m "$M" -c 8 --jinja "$@"',
        "C=${C:-8}; MORE='--jinja -c'; NONE=\nllama-server -m /srv/m.gguf $NONE $MORE ${C}",
        'export C="${1:-8}"\nllama-server -m /srv/m.gguf -c $C --jinja',
        "cd /opt/llama && cd ../../srv && ./llama-server -m ./m.gguf -c 8 --jinja",
        'A=(\n  -m "/srv/m.gguf"  # it\'s big (9 GB)\n  -c 8\n)\nA+=(--jinja)\n'
        'llama-server "${A[@]}"',
        "while true; do\n  llama-server -m /srv/m.gguf -c 8 --jinja\n  sleep 1\ndone",
        'B="$(dirname "$0")"\nif [ ! -d x ]; then\n  exit 1\nfi\nC=8\n'
        '"$B/llama-server" -m /srv/m.gguf -c $C --jinja',
        "export A=1\nunset A\nsudo bash -lc 'llama-server -m /srv/m.gguf -c 8 --jinja'",
        "cat > ui.yml <<EOF\nservices:\n  ui: {image: x}\nEOF\n"
        "llama-server -m /srv/m.gguf -c 8 --jinja",
        "[ada@den llama]$ llama-server '-m' '/srv/m.gguf' '--jinja' '-c' '8'",
    ],
)
def test_a_script_gives_the_command_that_it_would_run(script):
    assert entry(script) == PLAIN


@pytest.mark.parametrize(
    "script",
    [
        "C=8\nif big; then\n  C=9\nfi\nSERVER -c $C",
        "if big; then C=8; else C=9; fi; SERVER -c $C",
        'C=8\n[ -n "$BIG" ] && C=9\nSERVER -c $C',
        "C=8\nsmall || C=9\nSERVER -c $C",
        "C=8\ncase $1 in\n  a) C=9 ;;\n  b)\n    C=10\n    ;;\nesac\nSERVER -c $C",
        "C=8\nread C\nSERVER -c $C",
        "C=8\nfor C in 1 2; do SERVER -c $C; done",
        "C=$(nproc)\nSERVER -c $C",
        'set C=8\nif "%1"=="big" set C=9\nSERVER -c %C%',
        "set C=8\nif exist x (\n  set C=9\n)\nSERVER -c %C%",
        "@echo off\n:a\nset C=8\ngoto run\n:b\nset C=9\n:run\nSERVER -c %C%",
        "@echo off\nset /p C=Context?\nSERVER -c %C%",
        "$c = 8\nif ($big) { $c = 9 }\nSERVER -c $c",
        "$c = 8 * 1024\nSERVER -c $c",
        "$c = 8\n$c += 1\nSERVER -c $c",
        "$c = '8'\n$c += '1'\nSERVER -c $c",
        "$c = 8\nSERVER -c $c.Length",
        "$c = Read-Host\nSERVER -c ($c + 1)",
    ],
)
def test_a_value_that_only_running_the_script_would_give_is_not_guessed(script):
    result = imported(script.replace("SERVER", "llama-server -m /m.gguf"))
    assert result.entry == {"model": "/m.gguf"}
    assert "--ctx-size takes its value" in gaps(result)


def test_a_file_of_variables_is_asked_for_and_then_used():
    script = ". /etc/llama.env\nllama-server -m /srv/m.gguf $MORE"
    assert "--env-file llama.env" in gaps(imported(script))
    assert entry(script, {"llama.env": {"MORE": "-c 8 --jinja"}}) == PLAIN


@pytest.mark.parametrize(
    ("script", "variable"),
    [
        (f'export K={SECRET}\nllama-server -m /m.gguf --api-key "$K"', "K"),
        (f"llama-server -m /m.gguf --api-key ${{MY_KEY:-{SECRET}}}", "MY_KEY"),
        ("llama-server -m /m.gguf ${MY_KEY:+--api-key $MY_KEY}", "MY_KEY"),
        (f"export A='--api-key {SECRET}'\nllama-server -m /m.gguf $A", "LLAMA_API_KEY"),
        (f"set PASS={SECRET}\nllama-server -m /m.gguf --api-key %PASS%", "PASS"),
        (f"$env:LLAMA_API_KEY = '{SECRET}'\nllama-server -m /m.gguf", "LLAMA_API_KEY"),
        ("llama-server -m /m.gguf --api-key-file $DIR/key", "LLAMA_API_KEY"),
    ],
)
def test_a_key_in_a_variable_is_neither_printed_nor_lost(script, variable):
    assert imported(script).entry == {"model": "/m.gguf", "api_key": {"env": variable}}


@pytest.mark.parametrize(
    "script",
    [
        "@echo off\r\nREM it's here\r\n:: -c 4\r\ncd /d C:\\ai\r\nset Ctx=8\r\n"
        "llama-server.exe -hf o/r:Q8_0 ^\r\n -c %CTX% --jinja %*\r\npause",
        'set "BIN=C:\\Program Files\\llama"\n"%BIN%\\llama-server.exe" -hf "o/r:Q8_0" -c 8 --jinja',
        "C:\\Users\\Ada L>llama-server -hf o/r:Q8_0 ^\nMore? -c 8 --jinja > log.txt 2>&1",
        'start "llama" /B %~dp0\\llama-server.exe -hf o/r:Q8_0\n  -c 8 --jinja',
        "set LLAMA_ARG_CTX_SIZE=8 && llama-server.exe -hf o/r:Q8_0 --jinja",
        "@echo off\nsetlocal EnableDelayedExpansion\nset C=8\n"
        "llama-server -hf o/r:Q8_0 -c !C! --jinja",
        "PS C:\\ai> .\\llama-server -hf o/r:Q8_0 `\n>> -c 8 --jinja *> log.txt",
        "<# Starts it. #>\n$Exe = 'C:\\a b\\llama-server.exe'\n[int]$Ctx = 8\n"
        '& $exe -hf "o/r:Q8_0" -c "$ctx" --jinja @args 2>&1 | Tee-Object log',
        "$env:llama_arg_ctx_size = 8; & 'C:\\a b\\llama-server.exe' -hf o/r:Q8_0 --jinja",
        "$n = 8\n$more = @(\n  '-hf', \"o/r:Q8_0\",  # it's good\n  '-c', $n\n)\n"
        "$more += @('--jinja')\n.\\llama-server.exe @more",
        '$a = @("-hf", "o/r:Q8_0")\n$a += "-c"\n$a += 8\n$a += "--jinja"\n.\\llama-server.exe @a',
        ".\\llama-server.exe ` -hf o/r:Q8_0 ` -c 8 --% --jinja",
        "./llama-server.exe -hf o/r:Q8_0 \\\n -c 8 --jinja",
    ],
)
def test_a_command_for_windows_means_what_it_does_there(script):
    assert entry(script) == HUB


@pytest.mark.parametrize(
    "written",
    [
        '^\n --chat-template-kwargs "{\\"a\\": \\"b c\\"}"',
        '--chat-template-kwargs "{""a"": ""b c""}"',
        '--chat-template-kwargs \'{"a": "b c"}\'',
        '`\n --chat-template-kwargs \'{\\"a\\": \\"b c\\"}\'',
        '`\n --chat-template-kwargs "{`"a`": `"b c`"}"',
    ],
)
def test_json_survives_each_way_to_quote_it_on_windows(written):
    args = entry(f".\\llama-server.exe -hf o/r:Q8_0 {written}")["args"]
    assert args == {"chat-template-kwargs": '{"a": "b c"}'}


@pytest.mark.parametrize("path", ["C:\\models\\new\\t.gguf", "..\\models\\m.gguf", "D:/m/m.gguf"])
def test_a_path_on_windows_is_kept_whole_for_the_user_to_replace(path):
    result = imported(f"llama-server -m {path}")
    assert result.entry == {"model": path}
    assert 'Set "model"' in gaps(result)


@pytest.mark.parametrize("start", ["@echo off", "$a = 1"])
def test_a_quote_left_open_on_windows_is_refused(start):
    assert "line 2 has a quote" in refusal(f'{start}\nllama-server -m "x -c 8')


@pytest.mark.parametrize("around", ["{}", "models:\n  a:\n    cmd: {}"])
def test_a_relative_path_alone_shows_that_a_command_is_for_windows(around):
    command = "llama-server -m models\\new.gguf --chat-template-file templates\\qwen.jinja"
    result = imported(around.format(command))
    server = result.entry.get("llama_servers", {"a": result.entry})["a"]
    assert server["args"]["chat-template-file"] == "templates\\qwen.jinja"
    assert "models\\new.gguf" in gaps(result)


def test_a_name_that_markdown_escaped_is_no_path_on_windows():
    assert entry("llama-server -m /srv/m-Q4\\_K\\_M.gguf")["model"] == "/srv/m-Q4_K_M.gguf"


def test_a_token_is_known_by_its_value_whatever_its_name():
    result = imported(f"export CF_TUNNEL=eyJhIjoi{SECRET}\nllama-server -m /m.gguf")
    assert result.entry == {"model": "/m.gguf"} and "CF_TUNNEL is left out" in said(result)


def test_a_card_by_number_gets_a_note_unless_the_order_is_set():
    command = "CUDA_VISIBLE_DEVICES=1 llama-server -m /m.gguf"
    assert "PCI order" in said(imported(command))
    assert "PCI order" not in said(imported(f"CUDA_DEVICE_ORDER=PCI_BUS_ID {command}"))


SHELL_PIECES = ["a", " ", "' $A\"'", '"x $A ${B}"', "$A", "${B}", "${E:-d e}", "${U-u}", "${A:+p}"]
SHELL_PIECES += ["\\ ", "\\$", '"\\$\\a\\\\"', "''", '"${E:+n}"', "${E}", "${U:-$B}", "/"]


@given(st.lists(st.sampled_from(SHELL_PIECES), max_size=6))
def test_words_are_those_of_a_real_shell(pieces):
    # A letter after $A would make another name, and a backslash between words continues a line.
    text = "/".join(pieces).replace("/ /", " ").replace(" \\ ", " x\\ ")
    variables = {"A": "1 2", "B": "*b", "E": ""}
    command = ["/bin/sh", "-fc", f"printf '%s\\0' x/{text}"]
    real = subprocess.run(command, env=variables, capture_output=True, text=True, check=True)
    assert words(posix.statements, f"x/{text}", **variables) == real.stdout.split("\0")[:-1]


values = st.lists(st.text(" a\\\"'&|<^()$;,{}#`", max_size=8), max_size=4)


@given(values)
def test_words_quoted_for_cmd_come_back(texts):
    assert words(windows.cmd, mslex.join(["x", *texts, "z"])) == ["x", *texts, "z"]


@given(values.filter(lambda texts: '\\"' not in "".join(texts)), st.booleans())
def test_words_quoted_for_powershell_come_back(texts, single):
    escapes = {ord("'"): "''"} if single else {ord(sign): f"`{sign}" for sign in '`"$'}
    quote = "'" if single else '"'
    line = " `\n".join(["x ", *(quote + text.translate(escapes) + quote for text in texts)])
    assert words(windows.powershell, line) == ["x", *texts]


@pytest.mark.parametrize(
    "script",
    [
        'declare -a A=(-m /m.gguf -c 8)\nllama-server "${A[@]}"',
        'main() {\n  local -a a=(\n    -m /m.gguf -c 8\n  )\n  llama-server "${a[@]}"\n}\nmain',
        ': "${CTX:=8}" ${M:=/m.gguf}\nllama-server -m $M -c ${CTX:-4}',
        "llama-server --version\nllama-server --list-devices\nllama-server -m /m.gguf -c 8",
        "C=8\nlog() { echo; }\nllama-server -m /m.gguf -c $C\nC=4",
        "C=8\n(( C == 8 ))\nllama-server -m /m.gguf -c $C",
        '@echo off\nstart "llama" "%~dp0llama-server.exe" -m /m.gguf -c 8',
    ],
)
def test_the_usual_ways_of_a_script_give_the_same_server(script):
    assert entry(script) == {"model": "/m.gguf", "args": {"ctx-size": 8}}


@pytest.mark.parametrize(
    "script",
    [
        "C=4\nlet C=C*1024\nllama-server -m /m.gguf -c $C",
        "C=4\n((C*=1024))\nllama-server -m /m.gguf -c $C",
        "C=4\n(( C += 1 ))\nllama-server -m /m.gguf -c $C",
        "C=4\nprintf -v C %d 8\nllama-server -m /m.gguf -c $C",
        'A=(-m /m.gguf -c $((4*1024)))\nllama-server "${A[@]}"',
    ],
)
def test_a_computed_value_is_marked(script):
    result = imported(script)
    assert result.entry == {"model": "/m.gguf"}
    assert "--ctx-size" in gaps(result)


@pytest.mark.parametrize("opening", ["start() {", "start () {", "function start {"])
def test_what_is_set_below_the_function_that_starts_the_server_is_marked(opening):
    function = f"C=4\n{opening}\n  llama-server -m /m.gguf -c $C &\n  PID=$!\n}}\n"
    assert gaps(imported(f"{function}start")) == ""
    assert "C, GGML_X." in gaps(imported(f"{function}C=8\nexport GGML_X=1\nstart"))


@pytest.mark.parametrize(
    "variable",
    [
        *(f"{name}={SECRET}" for name in ("OPENAI_API_KEYS", "DB_PASS", "BASIC_AUTH", "GH_PAT")),
        *(f"{name}={SECRET}" for name in ("AWS_CREDENTIALS", "MYSQL_PWD", "API_TOKENS")),
        f"HF=hf_{SECRET * 5}",
        f"URL=https://example.org/?token={SECRET}",
        f"""LLAMA_ARG_UI_CONFIG='{{"apiKey": "{SECRET}"}}'""",
    ],
)
def test_a_secret_is_known_by_its_name_or_by_its_form(variable):
    result = imported(f"{variable} MAX_TOKENS=5 BYPASS_PATH=/x llama-server -m /m.gguf")
    assert result.entry == {"model": "/m.gguf", "env": {"MAX_TOKENS": "5", "BYPASS_PATH": "/x"}}
    assert "left out" in said(result)


@pytest.mark.parametrize("flag", ["--webui-config", "--mcp-servers-json"])
def test_settings_in_json_are_left_out_only_if_they_hold_a_key(flag):
    command = f"llama-server -m /m.gguf {flag} "
    assert "login" in gaps(imported(command + f"""'{{"env": {{"GH_TOKEN": "{SECRET}"}}}}'"""))
    assert entry(command + """'{"max_tokens": 5}'""")["args"] == {flag[2:]: '{"max_tokens": 5}'}


def test_the_cards_of_a_back_end_that_we_do_not_build_are_marked():
    result = imported("HIP_VISIBLE_DEVICES=1 llama-server -m /m.gguf -dev ROCm0")
    assert "HIP_VISIBLE_DEVICES" in gaps(result) and "ROCm0" in gaps(result)


def test_powershell_is_known_by_its_quotes_in_json():
    command = '.\\llama-server.exe -m /m.gguf --chat-template-kwargs "{`"a`":false}"'
    assert entry(command)["args"] == {"chat-template-kwargs": '{"a":false}'}
