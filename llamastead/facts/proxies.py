"""A host's proxy variables, from /etc/environment followed by the output of env."""

import re
from collections.abc import Iterable

from llamastead.base.problems import Refused

_LINE = re.compile(r"""(?i)(?:export +)?((?:https?|all|no)_proxy)=(["']?)(.*?)\2(?:\s+#.*)?""")


def parse_proxies(lines: Iterable[str]) -> dict[str, str]:
    """In lower case, the only spelling in which curl heeds them all."""
    found = filter(None, (_LINE.fullmatch(line.strip()) for line in lines))
    written = {each[1]: each[3] for each in found}
    proxies = {name.lower(): value for name, value in sorted(written.items()) if value}
    for name, value in proxies.items():
        # curl and git would quote it whole in their error.
        if "@" in value and not re.fullmatch(r"(\w+://)?[^/?#@\s]*@[^/@\s]+/?", value):
            raise Refused(
                f"the host's {name} has a user name or password with characters that a URL does "
                "not allow.",
                'Write each "/", "?", "#", "@" and space in it as %2F, %3F, %23, %40 and %20.',
            )
    return proxies
