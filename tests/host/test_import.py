"""From the set-up that someone has to a server that answers."""

import json

import pytest

from tests.lab.ports import free_port


@pytest.mark.slow
def test_an_imported_compose_file_deploys_and_answers(site):
    site.machine.sh(f"install -D -m 644 {site.model_path('chat')} /srv/imported/small.gguf")
    port = free_port()
    (site.folder.path / ".env").write_text(f"PORT={port}\n")
    (site.folder.path / "compose.yaml").write_text("""\
services:
  writer:
    image: registry.example/llama.cpp:server
    ports: ["127.0.0.1:${PORT}:8080"]
    volumes: ["/srv/imported:/weights:ro"]
    environment:
      - LLAMA_ARG_CTX_SIZE=${CONTEXT:-768}
    command: --host 0.0.0.0 -m /weights/small.gguf -t 1
  page:
    image: registry.example/chat-page
""")
    ran = site.folder.run("llamastead", "import", "compose.yaml", "--env-file", ".env", "--json")
    assert "To fill in" not in ran.succeeds().stderr

    site.servers |= json.loads(ran.stdout)["llama_servers"]
    assert (set(site.servers), site.servers["writer"]["port"]) == ({"chat", "writer"}, port)
    site.converge()
    assert "Paris" in site.ask("writer")
    assert site.model_path("writer") == "/srv/imported/small.gguf"
    assert site.option("writer", "--host") == "127.0.0.1"
    properties = json.loads(site.machine.sh(f"curl -s http://127.0.0.1:{port}/props"))
    assert properties["default_generation_settings"]["n_ctx"] == 768
