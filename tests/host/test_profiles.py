"""Every profile's command line, on the real llama-server."""

import shlex
from dataclasses import replace

from llamastead.base import layout
from llamastead.facts.launcher import words_of
from llamastead.planning.models.files import ModelFile, ServerFiles
from llamastead.planning.servers.command_line import command_line
from llamastead.planning.servers.placement import Placement
from llamastead.settings.profile import profile_names
from llamastead.settings.server import read_server


def test_the_binary_accepts_every_profile(site):
    known = frozenset(site.machine.sh(f"cat {layout.CURRENT}/options").split())
    # The check opens no model, so one file stands for all.
    file = ModelFile("model.gguf", site.model_path("chat"), None, 1, None, "keep")

    def check(*arguments):
        program = f"{layout.CURRENT}/llama-server"
        return site.machine.host.run(shlex.join([program, *arguments, "--version"]))

    assert check("--cache-type-v", "q3_0").failed
    for name in profile_names(None):
        server = read_server(name, {"profile": name})
        args = [
            replace(option, values=("16",)) if option.values == ("auto",) else option
            for option in server.args
        ]
        server = server.model_copy(update={"args": tuple(args)})
        files = ServerFiles((file,), file if server.mmproj else None)
        result = check(*words_of(command_line(name, server, files, Placement((), 0), False, known)))
        assert result.succeeded, f"{name}: {result.stderr}"
