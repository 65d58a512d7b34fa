"""What the inventory makes of a host that others name as their worker or builder."""

import subprocess
import sys
from pathlib import Path

import pytest
from pyinfra.api import Config, Inventory, State

from llamastead.base.problems import Refused
from llamastead.session.host_roles import check_release, settings_of
from tests.unit.hosts import survey


def hosts_of(hosts):
    inventory = Inventory((list(hosts.items()), {}))
    State(inventory, Config())
    return inventory.hosts


def read(name, **hosts):
    return settings_of(hosts_of(hosts)[name], Path())


def serves(*workers, **data):
    return {"llama_servers": {"chat": {"model": "o/r:Q8_0", "workers": list(workers)}}} | data


def test_a_worker_needs_no_settings_and_follows_its_servers_commit():
    settings = read("attic", den=serves("attic", llama_ref="b9000"), attic={})
    assert (settings.roles.main, [*settings.roles.lends_to]) == ("den", ["chat"])
    assert settings.llama_ref == "b9000"


def test_a_builder_that_all_hosts_name_builds_for_itself_as_ever():
    hosts = dict.fromkeys(("desk", "den"), serves(llama_builder="desk"))
    settings = read("desk", **hosts)
    assert (settings.llama_builder, settings.roles.builds_for) == (None, ("den",))


@pytest.mark.parametrize(
    ("name", "hosts", "cause"),
    [
        ("den", {"den": serves("atic"), "attic": {}}, 'Did you mean "attic"'),
        ("den", {"den": serves(llama_builder="desk")}, '"llama_builder" names "desk"'),
        ("den", {"den": serves("den")}, "its own host"),
        ("c", {"a": serves("c"), "b": serves("c"), "c": {}}, "by a and b"),
        ("b", {"a": serves("b"), "b": serves("a")}, 'has a server with "workers" too'),
        ("b", {"a": serves("b", llama_ref="b1"), "b": serves()}, "the same commit"),
        ("b", {"a": serves("b", llama_typo=1), "b": {}}, "a, whose settings are invalid"),
    ],
)
def test_roles_that_cannot_work_are_refused(name, hosts, cause):
    with pytest.raises(Refused, match=cause):
        read(name, **hosts)


@pytest.mark.parametrize(
    ("den", "is_meant"),
    [
        (serves(), True),
        ({"llama_servers": {}}, True),
        (serves("atic"), False),
        (serves({"host": "attic", "gpu": [0]}), False),
        ({}, False),
    ],
)
def test_a_mistake_in_the_servers_settings_removes_no_worker(den, is_meant):
    attic = hosts_of({"den": den, "attic": {}})["attic"]
    found = survey({"worker-file /opt/llamastead/worker/main": "den\n"})
    assert bool(check_release(attic, Path(), settings_of(attic, Path()), found)) != is_meant


ORDER = """
from llamastead.session.run import Run
from tests.unit.session.test_host_roles import hosts_of, serves

den = serves("ct", "attic", lxc_guests={"ct": {"host": "ct"}})
hosts = hosts_of({"other": {}, "ct": {}, "den": den, "attic": {}})
state = hosts["den"].state
state.activated_hosts = {*hosts.values()}
print(*(host.name for host in Run.of(state).start().order))
"""


def test_a_worker_goes_before_its_server_even_if_that_is_a_hypervisor():
    ran = subprocess.run([sys.executable, "-c", ORDER], capture_output=True, text=True)
    assert ran.stdout == "attic den ct other\n", ran.stderr
