"""Files that "args" name are checked before anything stops, and followed when they change."""

import pytest

TEMPLATE = (
    "{# %s #}{%% for m in messages %%}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n"
    "{%% endfor %%}<|im_start|>assistant\n"
)
CERTIFY = (
    "mkdir -p /srv/tls && cd /srv/tls && openssl req -x509 -newkey ed25519 -nodes -days 1 "
    "-subj /CN={} -keyout key.pem -out cert.pem 2>/dev/null"
)


def curl(site, scheme, path):
    return site.machine.sh(
        f"curl -ksv {scheme}://127.0.0.1:{site.servers['chat']['port']}{path} 2>&1"
    )


def test_an_edited_template_is_served_and_one_that_fails_gives_way_to_the_old_text(site):
    site.machine.write("/root/my template", TEMPLATE % "first", 0o600)
    site.servers["chat"]["args"]["chat-template-file"] = "/root/my template"
    site.deploy().succeeds()
    site.machine.write("/root/my template", TEMPLATE % "second")
    assert "/root/my template has changed" in str(site.status()["problems"])
    site.converge()
    assert "{# second #}" in curl(site, "http", "/props")

    site.machine.write("/root/my template", "{% broken")
    site.deploy().fails('"chat" is serving again, and proven', "with /root/my template as it is in")
    assert "{# second #}" in curl(site, "http", "/props")


@pytest.mark.slow
def test_a_file_that_it_cannot_read_stops_nothing_and_a_renewed_certificate_is_served(site):
    before, args = site.invocations(), site.servers["chat"]["args"]
    site.drop_in("chat", "Nice=1")
    args["lora"] = "/srv/missing.gguf"
    site.deploy().fails("there is no file /srv/missing.gguf, which --lora names")
    del args["lora"]

    # An earlier test's key would keep its mode.
    site.machine.sh(f"rm -rf /srv/tls && {CERTIFY.format('first')}")
    args |= {"ssl-cert-file": "/srv/tls/cert.pem", "ssl-key-file": "/srv/tls/key.pem"}
    ran = site.deploy().fails("may not read /srv/tls/key.pem, which --ssl-key-file names")
    site.machine.sh(ran.text.partition("On the host, run: ")[2].splitlines()[0])
    assert site.invocations() == before
    site.converge()

    before = site.invocations()
    site.machine.sh(f"cp -p /srv/tls/key.pem /srv/old.pem && {CERTIFY.format('second')}")
    site.machine.sh("cd /srv && cp -p tls/key.pem new.pem && cp -p old.pem tls/key.pem")
    site.deploy().fails("are not a certificate and its key")
    assert site.invocations() == before
    site.machine.sh("cp -p /srv/new.pem /srv/tls/key.pem")
    assert "TLS certificate or key changed" in str(site.status()["problems"])
    site.converge()
    assert "CN=second" in curl(site, "https", "/health")

    site.machine.sh(f"{CERTIFY.format('third')} && systemctl restart llama-chat")
    before = site.invocations()
    site.deploy().succeeds()
    assert site.invocations() == before
