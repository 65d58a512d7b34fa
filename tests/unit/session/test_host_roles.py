"""What the inventory makes of a host that others name as their worker or builder."""

from pathlib import Path

import pytest
from pyinfra.api import Config, Inventory, State

from llamastead.base.problems import Refused
from llamastead.session.host_roles import settings_of


def read(name, **hosts):
    inventory = Inventory((list(hosts.items()), {}))
    State(inventory, Config())
    return settings_of(inventory.hosts[name], Path())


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
