"""What a test asks of an import."""

import pytest

from llamastead.base.problems import Refused
from llamastead.commands.importing.reading import import_text
from llamastead.settings.host import read_settings

KEY = {"env": "LLAMA_API_KEY"}
SECRET = "hunter2"


def imported(text, files=None):
    """Unless it leaves something to fill in, a deploy must accept it."""
    result = import_text(text, files)
    if not result.to_fill_in:
        servers = result.entry.get("llama_servers", {"chat": result.entry})
        read_settings({"llama_servers": servers})
    assert SECRET not in repr(result)
    assert "\\ufdd0" not in ascii(result)
    return result


def entry(text, files=None):
    result = imported(text, files)
    assert result.to_fill_in == []
    return result.entry.get("llama_servers", result.entry)


def said(result):
    return "\n".join(result.remarks + result.to_fill_in)


def gaps(result):
    return "\n".join(result.to_fill_in)


def refusal(text, files=None):
    with pytest.raises(Refused) as caught:
        import_text(text, files)
    assert SECRET not in str(caught.value)
    return str(caught.value)
