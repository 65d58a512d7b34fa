"""The gateway before real servers, asked by real clients."""

import json
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import anthropic
import openai
import pytest

from tests.host.test_several_hosts import ROLLING, WRONG, fleet_of
from tests.lab import cache
from tests.lab.fleet import copies
from tests.lab.gateway import CHAT, QUESTION, GatewayClient, metrics_key, own_certificate
from tests.lab.hub import Blob
from tests.lab.ports import free_port
from tests.lab.site import server
from tests.lab.waiting import wait_for

pytestmark = pytest.mark.slow

KEY = "s3cr3t-'\"\\$&-#:{wxyz}"

ENDLESS = {"model": "chat", "prompt": "1, 2,", "ignore_eos": True, "n_predict": 8000}  # minutes


def add_gateway(site, **keys):
    site.folder.environment["GATE"] = KEY
    site.settings["llama_gateway"] = {"port": free_port(), "api_key": {"env": "GATE"}} | keys
    return GatewayClient(site.settings["llama_gateway"]["port"], KEY)


def is_busy(client, model):
    return '"is_processing":true' in client.ask(f"/servers/{model}/slots").text


def test_openais_and_anthropics_clients_use_every_kind_of_server_over_tls(site):
    for name, file in cache.encoders().items():
        site.hub.publish(f"lab/{name.partition('-')[0]}", {name: Blob.of(file.read_bytes())})
    site.folder.environment["OWN"] = "its-own-key"
    site.servers["chat"]["api_key"] = {"env": "OWN"}
    site.servers["chat"]["args"]["ctx-size"] = 8192
    site.servers["near"] = server(model="lab/embed:Q8_0", args={"embeddings": True})
    site.servers["rank"] = server(model="lab/rerank:Q8_0", args={"reranking": True})
    pair = server(swap_group="pair", mlock=False, args={"api-prefix": "/x"})
    site.servers |= {"one": pair, "two": pair}
    client = add_gateway(site, tls="self-signed")
    url = f"https://127.0.0.1:{client.port}"
    names = ["chat", "near", "one", "rank", "two"]
    planned = site.save().plan()["box"]["gateway"]
    assert (planned["url"], planned["models"]) == (f"{url}/v1", names)
    site.converge()
    client.trust = ssl.create_default_context(cafile=own_certificate(site.machine))
    started = site.invocations()

    options = {"verify": client.trust, "trust_env": False}
    ai = openai.OpenAI(
        base_url=f"{url}/v1", api_key=KEY, http_client=openai.DefaultHttpxClient(**options)
    )
    assert [model.id for model in ai.models.list()] == names
    for name in ("chat", "one", "two"):
        chunks = [
            *ai.chat.completions.create(
                model=name, messages=QUESTION, temperature=0, max_tokens=8, stream=True
            )
        ]
        assert len(chunks) > 4 and {chunk.model for chunk in chunks} == {name}
        assert "Paris" in "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
    said = ai.responses.create(model="chat", input=QUESTION, temperature=0, max_output_tokens=16)
    assert "Paris" in said.output_text
    assert ai.completions.create(model="chat", prompt="1, 2,", max_tokens=2).choices[0].text
    assert len(ai.embeddings.create(model="near", input="Paris").data[0].embedding) == 384
    ranked = client.ask("/v1/rerank", {"model": "rank", "query": "a", "documents": ["a", "b"]})
    assert len(json.loads(ranked.text)["results"]) == 2
    with pytest.raises(openai.NotFoundError, match="chat, near, one, rank, two"):
        ai.chat.completions.create(model="gpt-4", messages=QUESTION)
    with pytest.raises(openai.AuthenticationError):
        ai.with_options(api_key="its-own-key").models.list()

    claude = anthropic.Anthropic(
        base_url=url, api_key=KEY, http_client=anthropic.DefaultHttpxClient(**options)
    )
    asked = {"model": "chat", "messages": QUESTION, "max_tokens": 8}
    with claude.messages.stream(**asked, extra_body={"temperature": 0}) as stream:
        parts = [*stream.text_stream]
    assert len(parts) > 4 and "Paris" in "".join(parts)
    assert [model.id for model in claude.models.list()] == names

    # Neither a scrape nor status swaps a group's model.
    scraper = GatewayClient(client.port, metrics_key(site.machine), client.trust)
    assert site.status()["gateway"] == {"healthy": True, "url": f"{url}/v1", "models": names}
    assert "llamastead_at_rest 1" in scraper.ask("/metrics/box/one?autoload=true").text
    for name in ("two", "chat", "near"):
        assert "llamacpp:requests_processing" in scraper.ask(f"/metrics/box/{name}").text
    assert site.invocations() == started

    for stream in (True, False):
        connection = client.send("/v1/completions", ENDLESS | {"stream": stream})
        wait_for(lambda: is_busy(client, "chat"), "the request")
        connection.close()
        wait_for(lambda: not is_busy(client, "chat"), "its cancellation", 5)


def test_it_follows_a_rollback_and_a_deploy_that_fails_half_way(site):
    client = add_gateway(site)
    site.converge()
    site.servers["talk"] = site.servers.pop("chat") | {"port": free_port()}
    site.converge()
    assert client.models() == ["talk"]
    site.settings["llama_gateway"]["port"] = free_port()  # which a rollback must not apply
    site.task("rollback").succeeds()
    assert client.models() == ["chat"] and "Paris" in client.chat("chat").text

    site.settings["llama_gateway"]["port"] = client.port
    site.servers["talk"]["port"] = free_port()
    site.converge()
    site.servers["talk"]["port"] = free_port()
    site.servers["bad"] = server(known_answer=WRONG)
    site.deploy().fails('"bad" is stopped')
    assert client.models() == ["talk"] and "Paris" in client.chat("talk").text


@contextmanager
def steady_clients(client, count=3):
    """Their streams overlap, so neither host is ever idle by chance. Gives each one's host."""
    done, hosts, failures = threading.Event(), [], []
    body = {"model": "chat", "messages": QUESTION, "max_tokens": 12, "ignore_eos": True}

    def keep_asking():
        while not done.is_set():
            reply = client.ask(CHAT, body | {"stream": True})
            hosts.append(reply.getheader("X-Llamastead-Host"))
            if reply.status != 200 or not reply.text.endswith("data: [DONE]\n\n"):
                failures.append(reply.text[-300:])

    with ThreadPoolExecutor(count) as pool:
        running = [pool.submit(keep_asking) for _ in range(count)]
        try:
            yield hosts
        finally:
            done.set()
    assert not [*filter(None, (each.exception() for each in running)), *failures]


def test_two_hosts_are_updated_and_restarted_without_a_failed_request_and_one_may_be_lost(
    first_deploy, tmp_path
):
    with copies(first_deploy[0].machine, 2) as machines:
        fleet = fleet_of(first_deploy[0], machines, tmp_path)
        client = add_gateway(fleet["z"], hosts=["gpu"])
        fleet.deploy("-y").fails('server "chat" on y', "has no API key")
        for name, site in fleet.sites.items():
            fleet.folder.environment[name.upper()] = f"key-of-{name}"
            site.servers["chat"]["api_key"] = {"env": name.upper()}
        fleet.converge("--serial")

        with steady_clients(client) as hosts:
            fleet.set_context(768)
            fleet.folder.environment |= {"Z": "new-key-of-z", "Y": "new-key-of-y"}
            assert "cut off" not in fleet.deploy("-y", *ROLLING).succeeds().text
            assert fleet.contexts() == [768, 768]
            before = [site.invocations() for site in fleet.sites.values()]
            assert "cut off" not in fleet.folder.llamastead("restart", "chat").succeeds().text
            assert all(site.invocations() not in before for site in fleet.sites.values())
            seen = len(hosts)
            wait_for(lambda: {*hosts[seen:]} == {"z", "y"}, "both hosts to serve again")
        print(f"{len(hosts)} requests")
        assert fleet.deploy("-y").succeeds().changed == []

        fleet.folder.environment["Y"] = "not-yet-on-y"
        assert "on y still has its old API key" in fleet.deploy("-y", "--limit=z").succeeds().text
        hosts = {client.chat("chat").getheader("X-Llamastead-Host") for _ in range(4)}
        assert hosts == {"z", "y"}

        machines[1].sh("systemctl stop llama-chat")
        assert all("Paris" in client.chat("chat").text for _ in range(4))
        machines[0].sh("systemctl stop llama-chat")
        assert json.loads(client.chat("chat").text)["error"]["code"] == "server_down"
        machines[1].sh("systemctl start llama-chat")
        wait_for(lambda: client.chat("chat").status == 200, "the host that is back")


def test_only_a_request_for_the_model_wakes_an_idle_server(site):
    site.servers["chat"]["idle_stop"] = "10s"
    client = add_gateway(site)
    site.converge()
    scraper = GatewayClient(client.port, metrics_key(site.machine))

    def is_at_rest():
        assert client.models() == ["chat"]
        return "llamastead_at_rest 1" in scraper.ask("/metrics/box/chat").text

    wait_for(is_at_rest, "the server to stop, although it is scraped", 60)
    site.folder.environment["GATE"] = client.key = "a-new-key"
    site.converge()
    status = site.status()
    assert status["ok"] and status["gateway"]["healthy"] and status["servers"]["chat"]["idle"]
    assert is_at_rest()
    assert "Paris" in client.chat("chat").text and not is_at_rest()

    site.folder.llamastead("stop", "chat").succeeds()
    assert scraper.ask("/metrics/box/chat").status == 502
    site.folder.llamastead("start", "chat").succeeds()
    wait_for(is_at_rest, "the server to stop", 60)
    site.drop_in("chat", "Environment=LLAMA_ARG_MMPROJ=/nonexistent")
    assert client.chat("chat").status == scraper.ask("/metrics/box/chat").status == 502
    site.drop_in("chat", "")
    # For a moment after a failed wake, clients are turned away.
    wait_for(lambda: "Paris" in client.chat("chat").text, "the next wake", 30)
    wait_for(is_at_rest, "the server to stop", 60)


def test_a_server_that_drains_for_a_new_key_answers_meanwhile(site):
    site.folder.environment["OWN"] = "the-old-key"
    site.servers["chat"]["api_key"] = {"env": "OWN"}
    site.servers["chat"]["args"]["ctx-size"] = 8192
    client = add_gateway(site)
    site.converge()
    busy = client.send("/v1/completions", ENDLESS | {"stream": True})
    site.folder.environment["OWN"] = "the-new-key"
    process = site.start()
    wait_for((site.machine.root / "etc/llamastead/chat.key.previous").exists, "the drain")
    wait_for(
        lambda: "new" in (site.machine.root / "etc/llamastead/chat.key").read_text(), "the key"
    )
    assert "Paris" in client.chat("chat").text
    busy.close()
    assert process.wait() == 0 and "Paris" in client.chat("chat").text
