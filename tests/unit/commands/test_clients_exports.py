"""The certificate and the files that `llamastead client` hands out."""

import subprocess

import pytest

from llamastead.remote.scripts import script
from tests.unit.commands.test_clients import (  # noqa: F401  (two are fixtures)
    CHAT,
    TAME_KEY,
    fleet,
    process,
)
from tests.unit.commands.test_clients_gateway import offer


@pytest.mark.parametrize(
    ("address", "covered"),
    [("box", True), ("10.0.0.1", True), ("fd00::1", True), ("box.lan", False), ("10.0.0.2", False)],
)
def test_openssl_finds_whether_a_certificate_is_for_an_address(tmp_path, address, covered):
    make = (
        "openssl req -x509 -newkey ed25519 -nodes -keyout key -out cert -subj /CN=box "
        "-addext subjectAltName=DNS:box,IP:10.0.0.1,IP:fd00::1"
    )
    subprocess.run(make.split(), cwd=tmp_path, check=True)
    text = script("certificate_scope", cert=str(tmp_path / "cert"), address=address)
    said = subprocess.check_output(["sh"], input=f"boundary=b\n{text}", text=True)
    assert ("does match" in said) == covered


def test_out_keeps_the_config_of_a_gateway_that_is_out_of_reach(fleet, monkeypatch):  # noqa: F811
    monkeypatch.setenv("CHAT_KEY", TAME_KEY)
    for host in ("front", "shed"):
        offer(fleet.deploy(host, {"other": CHAT}), host, [host])
    out = fleet.folder / "monitoring"
    fleet.run("prometheus", f"--out={out}")
    del fleet.surveys["shed"]
    assert "nothing was written" in fleet.run("prometheus", f"--out={out}", code=1).stderr
    assert "/metrics/shed/other" in (out / "prometheus.yml").read_text()
    fleet.run("prometheus", f"--out={out}", "--limit=front")
    assert "/metrics/shed/other" not in (out / "prometheus.yml").read_text()
