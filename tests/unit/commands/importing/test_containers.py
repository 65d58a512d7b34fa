"""`docker run` and compose files."""

import json
import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.unit.commands.importing.results import KEY, SECRET, entry, gaps, imported, refusal, said

IMAGE = "example.org/llama.cpp:server-cuda"
MODEL = {"model": "/srv/m.gguf"}
OPEN = {"listen": "0.0.0.0", "api_key": KEY}


def run(options="", arguments=""):
    return f"docker run -v /srv:/m {options} {IMAGE} -m /m/m.gguf {arguments}"


def compose(**keys):
    service = {"image": IMAGE, "volumes": ["/srv:/m"], "command": "-m /m/m.gguf"} | keys
    return json.dumps({"services": {"a": service}})


@pytest.mark.parametrize(
    "command",
    [
        f"sudo docker --context x container run -itd --init -m 8g -v/srv:/m {IMAGE} -m /m/m.gguf",
        f"podman run --replace --mount type=bind,src=/srv,dst=/m,ro {IMAGE} --model /m/m.gguf",
        f"docker run --volume=/srv/m.gguf:/x.gguf:ro -e LLAMA_ARG_MODEL=/x.gguf {IMAGE}",
        f"docker run -v /other:/m -v /srv/:/m/in/ -v /x:/m/i {IMAGE} -m /m/in/./m.gguf",
        f"docker run -v /srv:/app/models {IMAGE} -m models/m.gguf",
        f"cd /srv; docker run -v .:/w -w /w {IMAGE} -m m.gguf",
        "docker run -v /srv:/m example.org/llama.cpp:full-cuda --server -m /m/m.gguf",
        "docker run -v /srv:/m --entrypoint /app/llama-server mine -m /m/m.gguf",
        "docker run -v /srv:/m -e M=/m/m.gguf mine bash -c 'llama-server -m $M'",
        "docker run -v /srv:/m mine:latest -m /m/m.gguf",
        f"A=1 docker run -v /srv:/m ^\n {IMAGE} -m /m/m.gguf",
    ],
)
def test_a_containers_model_is_found_on_the_host(command):
    assert entry(command) == MODEL


@pytest.mark.parametrize(
    "command",
    [
        "docker run -v /srv:/m example.org/llama.cpp:light -m /m/m.gguf",
        "docker run -v /srv:/m example.org/llama.cpp:full --run -m /m/m.gguf",
        f"docker run --entrypoint /app/llama-bench {IMAGE} -m /m/m.gguf",
        "docker run vllm/vllm-openai --model /m/m.gguf",
        "docker compose run llama",
        "docker run nginx",
    ],
)
def test_a_container_of_another_program_is_not_taken_for_a_server(command):
    assert 'no "llama-server"' in refusal(command)


@pytest.mark.parametrize(
    ("volume", "phrase"),
    [
        ("", "/m/m.gguf is in the container"),
        ("-v models:/m", "in a volume"),
        ("-v /srv:/models", "in the container"),
        ("-v ./models:/m", "./models/m.gguf is not an absolute path"),
        ("-v ~/models:/m", "~/models/m.gguf is not an absolute path"),
        ('-v "$PWD/models":/m', "It is $PWD/models/m.gguf"),
        ("-v C:\\models:/m", "C:\\models/m.gguf is not an absolute path"),
    ],
)
def test_a_path_inside_the_container_is_never_taken_for_one_on_the_host(volume, phrase):
    result = imported(f"docker run {volume} {IMAGE} -m /m/m.gguf")
    assert not result.entry.get("model", "").startswith("/")
    assert phrase in gaps(result)


@pytest.mark.parametrize("name", ["LLAMA_ARG_LOG_FILE", "LLAMA_LOG_FILE"])
def test_a_path_in_a_variable_goes_through_the_volumes(name):
    command = f"docker run -v /srv/m:/m -e {name}=/m/log llama.cpp:server -m /m/m.gguf"
    assert entry(command) == {"model": "/srv/m/m.gguf", "args": {"log-file": "/srv/m/log"}}


def test_every_path_goes_through_the_volumes():
    options = "-e LLAMA_ARG_CHAT_TEMPLATE_FILE=/m/t.jinja"
    arguments = (
        "-mm /m/p.gguf --lora-scaled /m/a:0.5,/m/b:1 --slot-save-path /m --api-key-file /m/k"
    )
    assert entry(run(options, arguments)) == MODEL | {
        "mmproj": "/srv/p.gguf",
        "api_key": {"file": "/srv/k"},
        "args": {
            "chat-template-file": "/srv/t.jinja",
            "lora-scaled": "/srv/a:0.5,/srv/b:1",
            "slot-save-path": "/srv",
        },
    }


@pytest.mark.parametrize(
    ("options", "arguments", "keys"),
    [
        ("-p 81:8080", "", {"port": 81} | OPEN),
        (
            "-p 1:2 -p 9:90/udp -p 10.0.0.2:81:90/tcp",
            "--port 90",
            OPEN | {"port": 81, "listen": "10.0.0.2"},
        ),
        ("-p [::1]:81:90 -e LLAMA_ARG_PORT=90", "", {"port": 81, "listen": "::1"}),
        ("-dp 127.0.0.1:9000-9009:8075-8084", "", {"port": 9005, "listen": "127.0.0.1"}),
        ("-p 127.0.0.1::8080", "", {"listen": "127.0.0.1"}),
        ("-p 81:8080", "--host 127.0.0.1", {"port": 81}),
        ("", "--host 0.0.0.0 --port 90", {"port": 90}),
        ("-p 81:80", "--host 0.0.0.0", {}),
        ("--network host -p 81:90", "--port 90", {"port": 90} | OPEN),
        ("--net=host", "--host 127.0.0.1", {"listen": "127.0.0.1"}),
    ],
)
def test_the_server_listens_where_the_container_was_reached(options, arguments, keys):
    assert entry(run(options, arguments)) == MODEL | keys


@pytest.mark.parametrize("options", ["-p $P:8080", "-p $PORTS", "-p $IP:81:8080"])
def test_an_address_from_the_shell_is_to_be_filled_in(options):
    assert "takes its value from the shell" in gaps(imported(run(options)))


@pytest.mark.parametrize(
    ("options", "arguments", "keys"),
    [
        ("--gpus all -e NVIDIA_VISIBLE_DEVICES=1", "", {}),
        ("--gpus 2", "", {"gpus": [0, 1]}),
        ("--gpus '\"device=2,1\"'", "", {"gpus": [1, 2]}),
        ("--gpus device=1,capabilities=compute", "", {"gpus": [1]}),
        ("--runtime nvidia -e NVIDIA_VISIBLE_DEVICES=1", "", {"gpus": [1]}),
        ("--device nvidia.com/gpu=all", "", {}),
        ("--gpus '\"device=1,3\"' -e CUDA_VISIBLE_DEVICES=1", "", {"gpus": [3]}),
        ("--gpus device=GPU-1f2e", "", {"env": {"CUDA_VISIBLE_DEVICES": "GPU-1f2e"}}),
        ("--gpus device=2", "-dev CUDA0", {"args": {"device": "CUDA2"}}),
        ("--gpus device=2", "-ot a=CUDA0", {"gpus": [2], "args": {"override-tensor": "a=CUDA2"}}),
    ],
)
def test_the_server_gets_the_cards_that_the_container_had(options, arguments, keys):
    assert entry(run(options, arguments)) == MODEL | keys
    assert "no GPU" not in said(imported(run(options, arguments)))
    assert "no GPU" in said(imported(run()))


def test_variables_come_from_files_options_and_the_shell_in_dockers_order():
    command = "C=5 " + run(f"-e A=1 --env-file x/llama.env -e C -e HF_TOKEN={SECRET}")
    assert "--env-file llama.env" in gaps(imported(command))
    files = {"llama.env": {"A": "2", "B": "3"}}
    assert entry(command, files) == MODEL | {"env": {"A": "1", "B": "3", "C": "5"}}


def test_a_compose_file_with_anchors_long_forms_and_defaults():
    text = f"""\
name: ai
x-base: &base
  image: {IMAGE}
  restart: unless-stopped
  environment: &variables
    LLAMA_ARG_JINJA: True
    LLAMA_ARG_FLASH_ATTN: on
  volumes:
    - {{type: bind, source: "${{MODELS:-/srv}}", target: /m, read_only: true}}
    - templates:/t
volumes:
  templates:
    driver_opts: {{type: none, o: bind, device: /etc/templates}}
secrets:
  key: {{file: /etc/key}}
services:
  chat:
    <<: *base
    ports:
      - {{target: 80, published: "${{PORT-81}}", host_ip: 127.0.0.1}}
    secrets: [key]
    command: >
      -m /m/chat.gguf --port 80 --temp 0.60 --api-key-file /run/secrets/key
      --chat-template-file /t/a.jinja --chat-template-kwargs '{{"cost": "$$5"}}' ${{MORE:-}}
    deploy:
      resources:
        limits: {{memory: 8g}}
        reservations:
          devices:
            - {{driver: nvidia, device_ids: ["1"], capabilities: [gpu]}}
  embed:
    <<: *base
    environment:
      - LLAMA_ARG_MODEL=/m/embed.gguf
      - LLAMA_API_KEY=${{EMBED_KEY:?}}
    ports:
      - 22:22
    command: [--port, 22, --embeddings, --top-p, 0.90]
  db:
    image: postgres
    command: postgres -c 'a > b
"""
    assert entry(text) == {
        "chat": {
            "model": "/srv/chat.gguf",
            "port": 81,
            "listen": "127.0.0.1",
            "gpus": [1],
            "env": {"LLAMA_ARG_JINJA": "true", "LLAMA_ARG_FLASH_ATTN": "on"},
            "api_key": {"file": "/etc/key"},
            "args": {
                "temp": "0.60",
                "chat-template-file": "/etc/templates/a.jinja",
                "chat-template-kwargs": '{"cost": "$5"}',
            },
        },
        "embed": {
            "model": "/srv/embed.gguf",
            "port": 22,
            "listen": "0.0.0.0",
            "api_key": {"env": "EMBED_KEY"},
            "args": {"embedding": True, "top-p": "0.90"},
        },
    }
    for phrase in ("db", "restart", "deploy.resources.limits", "$MODELS is taken as not set"):
        assert phrase in said(imported(text))


@pytest.mark.parametrize(
    ("written", "value"),
    [
        ("$SET-${SET}", "s-s"),
        ("${EMPTY:-d}${EMPTY-e}${SET:-f}", "ds"),
        ("${SET:+a}${EMPTY:+b}${EMPTY+c}${UNSET+d}", "ac"),
        ("${UNSET:-${OTHER:-$SET}}", "s"),
        ("${OWN:-d}", "d"),
        ("$${SET}$", "${SET}$"),
    ],
)
def test_references_are_filled_from_dot_env_and_not_from_a_services_own_file(written, value):
    text = compose(command=["-m", "/m/m.gguf", "--x-y", written], env_file=[{"path": "./a.env"}])
    files = {".env": {"SET": "s", "EMPTY": ""}, "a.env": {"OWN": "o"}}
    assert entry(text, files)["a"] == MODEL | {"env": {"OWN": "o"}, "args": {"x-y": value}}


@pytest.mark.parametrize(
    ("keys", "more"),
    [
        ({"entrypoint": ["/bin/sh", "-c"], "command": ["M=/m\nllama-server -m $$M/m.gguf"]}, {}),
        ({"image": None, "build": ".", "entrypoint": "/app/llama-server --mlock"}, {"mlock": True}),
        ({"command": '-m /m/m.gguf \\\n --x-y "a\\.b"'}, {"args": {"x-y": "a.b"}}),
        ({"network_mode": "host"}, OPEN),
        ({"gpus": "all"}, {}),
        ({"gpus": [{"count": 1}]}, {"gpus": [0]}),
        ({"profiles": ["big"]}, {"enabled": False}),
    ],
)
def test_a_services_keys_mean_what_they_do_to_compose(keys, more):
    assert entry(compose(**keys)) == {"a": MODEL | more}


def test_services_extend_each_other_and_get_names_and_ports_of_their_own():
    text = f"""\
  _chat:
    image: {IMAGE}
    volumes: [/srv:/m]
    environment: {{A: 1, B: 2}}
    command: -m /m/m.gguf
  chat:
    extends: _chat
    environment: [B=3]
    ports: [127.0.0.1:8080:8080]
"""
    assert entry(text) == {
        "chat-2": MODEL | {"port": 8081, "env": {"A": "1", "B": "2"}},
        "chat": MODEL | {"port": 8080, "listen": "127.0.0.1", "env": {"A": "1", "B": "3"}},
    }


@pytest.mark.parametrize(
    ("text", "phrase"),
    [
        (compose(command="-m /m/m.gguf -ot a|b=CPU"), '"a": "command" has "|" outside quotes'),
        (
            compose(command=["-m", "/m/m.gguf", "--x-y", f"--api-key {SECRET}"]),
            "an option and more",
        ),
        (compose(command=[{"a": SECRET}]), "in place of text"),
        (compose(command="-m /m/m.gguf -c 8k"), "whole number"),
        (compose(ports=["http"]), "not a port"),
        (compose(image="nginx", command=None), "It has: a."),
        (f"services:\n  a:\n    image: x\n\tcommand: {SECRET}", "line 4 is not valid YAML"),
        ("services:\n  a: {image: x}\n  a: {image: y}\n", '"a" is given twice'),
        ("services:\n  a:\n    ports: !reset []\n", "line 3 has a YAML tag"),
        ("services:\n- a\n", "not a mapping"),
        ("apiVersion: v1\nspec:\n  image: x\n", "Kubernetes"),
    ],
)
def test_a_compose_file_that_is_unclear_is_refused(text, phrase):
    assert phrase in refusal(text)


folders = st.lists(st.text("ab $'\"\\#", min_size=1, max_size=3), min_size=1, max_size=3)
ports = st.integers(1, 65535)


@given(folders, folders, ports, ports)
def test_docker_run_and_compose_agree_on_any_folder_and_port(outer, inner, published, port):
    source, target = ("/" + "/".join(parts) for parts in (outer, inner))
    volume, mapping = f"{source}:{target}:ro", f"127.0.0.1:{published}:{port}"
    arguments = ["-m", f"{target}/m.gguf", "--port", str(port)]
    expected = {"model": f"{source}/m.gguf", "port": published, "listen": "127.0.0.1"}
    line = shlex.join(["docker", "run", "-v", volume, "-p", mapping, IMAGE, *arguments])
    assert entry(line) == expected
    for command in (arguments, shlex.join(arguments)):
        text = compose(volumes=[volume], ports=[mapping], command=command)
        assert entry(text.replace("$", "$$")) == {"a": expected}
