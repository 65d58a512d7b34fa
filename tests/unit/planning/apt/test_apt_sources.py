from hypothesis import given
from hypothesis import strategies as st

from llamastead.planning.apt.sources import OURS, our_sources, parse_deb822, parse_lines

WANTED = ["contrib", "non-free", "non-free-firmware"]
TARGETS = """\
Debian|http://mirror.example/debian/|trixie|trixie|main
Debian|http://mirror.example/debian/|trixie-updates|trixie-updates|main
Debian|http://mirror.example/debian/|sid|sid|main
Debian|mirror+file:/etc/apt/mirrors/debian.list/|stable|trixie|main
Tailscale|https://vpn.example/debian/|trixie|trixie|main
"""
STANZAS = """\
# The usual.
Types: deb deb-src
URIs: http://mirror.example/debian
Suites: trixie
 trixie-updates
Components: main non-free-firmware
signed-by: /usr/share/keyrings/debian-archive-keyring.gpg

Types: deb
URIs: http://mirror.example/debian
Suites: trixie
Components: non-free
Enabled: no
"""


def ours(files, kind):
    return our_sources(files, TARGETS, "trixie", WANTED, "Debian")[f"{OURS}.{kind}"].partition(
        "\n"
    )[2]


def test_only_debians_own_archives_of_this_release_gain_only_what_they_lack():
    lines = """\
deb [ arch=amd64 signed-by=/k.gpg ] http://me:pw@mirror.example/debian/ trixie main # non-free
deb-src http://mirror.example/debian trixie non-free
#deb http://mirror.example/debian trixie non-free
deb http://mirror.example/debian trixie contrib\r
deb http://mirror.example/debian sid main
deb https://vpn.example/debian trixie main
deb mirror+file:///etc/apt/mirrors/debian.list stable main non-free non-free-firmware
"""
    assert ours({"/etc/apt/sources.list": lines}, "list") == (
        "deb [ arch=amd64 signed-by=/k.gpg ] http://me:pw@mirror.example/debian/ trixie "
        "non-free non-free-firmware\n"
        "deb mirror+file:///etc/apt/mirrors/debian.list stable contrib\n"
    )


def test_deb822_entries_keep_their_options_and_their_format():
    files = {"/etc/apt/sources.list.d/debian.sources": STANZAS}
    assert ours(files, "list") == ""
    assert ours(files, "sources") == "".join(
        f"Types: deb\nURIs: http://mirror.example/debian\nSuites: {suite}\n"
        "Components: contrib non-free\n"
        "signed-by: /usr/share/keyrings/debian-archive-keyring.gpg\n\n"
        for suite in ("trixie", "trixie-updates")
    )


@given(st.sets(st.sampled_from(WANTED)), st.booleans(), st.sampled_from(["\n", "\r\n"]))
def test_each_component_ends_up_listed_once_and_our_file_is_stable(have, deb822, newline):
    uri, components = "http://mirror.example/debian", " ".join(["main", *sorted(have)])
    kind, parse, text = "list", parse_lines, f"deb {uri} trixie {components}\n"
    if deb822:
        text = f"Types: deb\nURIs: {uri}\nSuites: trixie\nComponents: {components}\n"
        kind, parse = "sources", parse_deb822
    files = {f"/etc/apt/sources.list.d/debian.{kind}": text.replace("\n", newline)}
    written = our_sources(files, TARGETS, "trixie", WANTED, "Debian")
    added = [c for entry in parse(written[f"{OURS}.{kind}"]) for c in entry.components]
    assert sorted([*have, *added]) == WANTED
    assert our_sources(files | written, TARGETS, "trixie", WANTED, "Debian") == written
