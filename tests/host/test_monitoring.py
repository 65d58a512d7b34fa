"""Debian's Prometheus, with the config and the rules of `llamastead client prometheus`."""

import json

import pytest
import yaml

from tests.lab.ports import free_port
from tests.lab.site import server
from tests.lab.waiting import wait_for

pytestmark = pytest.mark.slow

ETC = "/etc/prometheus"
BUSY, BATCHES = "llamacpp:requests_processing", "llamacpp:n_decode_total"
WAITING = "llamacpp:requests_deferred"
# Each model's samples, 15 s apart, and the alert that it has after ten minutes.
CASES = {
    "off": ({"up": "1x10 0x30"}, "Down"),
    "restarting": ({"up": "1x28 0x12"}, None),
    "resting": ({"up": "1x40", "llamastead_at_rest": "1x40"}, None),
    "stuck": ({BUSY: "1x40", BATCHES: "0+9x20 180x20"}, "Stalled"),
    "working": ({BUSY: "1x40", BATCHES: "0+9x40"}, None),
    "idle": ({BUSY: "0x40", BATCHES: "7x40", WAITING: "0x40"}, None),
    "just-asked": ({BUSY: "0x35 1x4", BATCHES: "7x40"}, None),
    "slow-batches": ({BUSY: "1x40", BATCHES: "1x11 2x11 3x11 4x11"}, None),
    "crowded": ({WAITING: "0x10 2x30"}, "Queueing"),
    "burst": ({WAITING: "0x32 5x8"}, None),
}


@pytest.fixture
def watched(site):
    """The lab shares this machine's network, so the package must not start on its own port."""
    machine = site.machine
    machine.write("/usr/sbin/policy-rc.d", "#!/bin/sh\nexit 101\n", 0o755)
    try:
        machine.sh("apt-get install -y --no-install-recommends prometheus")
    finally:
        machine.sh("rm /usr/sbin/policy-rc.d")
    yield site
    machine.sh(f"apt-get purge -y prometheus && rm -rf {ETC}")


def test_it_scrapes_each_model_through_the_gateway_over_tls(watched):
    site, machine, port = watched, watched.machine, free_port()
    site.folder.environment["KEY"] = "for-clients"
    site.servers |= {name: server(swap_group="pair", port=port) for name in ("one", "two")}
    gateway = {"port": free_port(), "tls": "self-signed", "api_key": {"env": "KEY"}}
    site.settings["llama_gateway"] = gateway
    site.converge()
    address = f"127.0.0.1:{free_port()}"
    machine.write("/etc/default/prometheus", f'ARGS="--web.listen-address={address}"\n')

    def models(query):
        said = machine.host.run(f"curl -s {address}/api/v1/query --data-urlencode query=%s", query)
        found = json.loads(said.stdout)["data"]["result"] if said.stdout.startswith("{") else []
        return {(each["metric"]["host"], each["metric"]["model"]) for each in found}

    def scrapes():
        machine.sh("systemctl stop prometheus && rm -rf /var/lib/prometheus/metrics2/*")
        checked = machine.sh(f"promtool check config {ETC}/prometheus.yml")
        machine.sh("systemctl start prometheus")
        wait_for(lambda: len(models('up{job="llamastead"} == 1')) == 3, "three scrapes")
        loaded, resting = models("llamacpp:n_decode_total > 0"), models("llamastead_at_rest == 1")
        assert len(resting) == 1 and loaded ^ resting == {("box", name) for name in site.servers}
        return checked

    shown = site.folder.client("prometheus", "--show-key").succeeds().stdout
    machine.write(f"{ETC}/prometheus.yml", shown)
    scrapes()

    site.folder.client("prometheus", f"--out={machine.root}{ETC}").fails("was not written by")
    site.folder.client("prometheus", f"--out={machine.root}/root/monitoring").succeeds()
    machine.sh(f"install -o prometheus -m 600 /root/monitoring/* {ETC}/ && rm -r /root/monitoring")
    assert "3 rules found" in scrapes()
    assert "LlamaServerStalled" in machine.sh(f"curl -s {address}/api/v1/rules")

    machine.write(f"{ETC}/printed.yml", site.folder.client("prometheus").succeeds().stdout)
    machine.sh(f"promtool check config {ETC}/printed.yml")
    machine.sh("systemctl stop llama-chat")
    pending = 'ALERTS{alertname="LlamaServerDown"}'
    wait_for(lambda: models(pending) == {("box", "chat")}, "the alert")


def test_each_alert_fires_for_its_fault_and_for_nothing_else(watched):
    def labels(model):
        return f'host="den",job="llamastead",model="{model}"'

    series = [
        {"series": f"{name}{{{labels(model)}}}", "values": values}
        for model, (samples, _) in CASES.items()
        for name, values in samples.items()
    ]
    series.append({"series": 'up{job="another"}', "values": "0x40"})
    firing = [
        {"labels": f'{{alertname="LlamaServer{alert}",{labels(model)}}}', "value": 1}
        for model, (_, alert) in CASES.items()
        if alert
    ]
    query = 'count by (alertname, host, job, model) (ALERTS{alertstate="firing"})'
    checks = [
        {"expr": query, "eval_time": "5m", "exp_samples": []},
        {"expr": query, "eval_time": "10m", "exp_samples": firing},
    ]
    test = {"interval": "15s", "input_series": series, "promql_expr_test": checks}
    whole = {"rule_files": ["rules.yml"], "evaluation_interval": "15s", "tests": [test]}
    rules = watched.folder.client("prometheus", "--rules").succeeds().stdout
    watched.machine.write(f"{ETC}/rules.yml", rules)
    watched.machine.write(f"{ETC}/test.yml", yaml.safe_dump(whole))
    assert "SUCCESS" in watched.machine.sh(f"promtool test rules {ETC}/test.yml")
