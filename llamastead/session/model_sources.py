"""Where one host's model files can be had, and what their headers say. Changes nothing."""

import base64
from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING

from llamastead.base.problems import Problem, Refused, Unreachable
from llamastead.facts.proxies import parse_proxies
from llamastead.formats.gguf import NotGguf
from llamastead.planning.decision import Decision
from llamastead.planning.models import projector
from llamastead.planning.models.files import ModelFile, ServerFiles
from llamastead.planning.plan import Plan
from llamastead.remote.scripts import script
from llamastead.remote.shell import Shell
from llamastead.settings.host import Settings

if TYPE_CHECKING:
    from llamastead.upstream.hub_files import Location


class ModelSources:
    def __init__(self, name: str, settings: Settings, shell: Shell) -> None:
        self._settings = settings
        self._shell = shell
        self.locations: dict[str, Location] = {}  # by path on the host
        self._empty_sources: list[str] = []
        self.pushes = settings.llama_download_via == "controller"
        archive = filter(None, [settings.llama_model_archive])
        # The variables of store.sh.
        self.store = {
            "host_name": name,
            "models_dir": settings.llama_models_dir,
            "sources": "\n".join([*archive, *settings.llama_model_sources]),
        }

    @cached_property
    def proxies(self) -> dict[str, str]:
        """For what the host fetches. They may hold a password."""
        if proxy := self._settings.llama_proxy:
            return {"http_proxy": proxy, "https_proxy": proxy, "no_proxy": "", "NO_PROXY": ""}
        return parse_proxies(self._shell.login_environment())

    def copies(self, files: list[ModelFile]) -> dict[str, str]:
        """More sections of the survey."""
        words = [word for f in files for word in (f.path, str(f.size), f.sha256 or "")]
        text = script("copies", words, **self.store)
        output = self._shell.must("look for copies of the models", text, timeout=3600)
        self._empty_sources = output["empty-sources"].splitlines()
        return output.sections

    def locate(self, file: ModelFile) -> "Location":
        from llamastead.upstream.hub_files import locate

        assert file.origin
        self.locations[file.path] = locate(file, file.origin)
        return self.locations[file.path]

    def look_ahead(self, plan: Plan) -> Iterator[Problem | Decision]:
        """What would otherwise fail late, after the packages and the build."""
        for folder in self._settings.llama_model_sources:
            if folder in self._empty_sources:
                why = (
                    'it is in "llama_model_sources", but is not a folder, or is empty or unmounted'
                )
                yield Decision("model", f"take nothing from {folder}", why, warning=True)
        for file in plan.files:
            if file.action == "fetch" and not self._is_here(file):
                try:
                    self.locate(file)
                except Refused as refused:
                    if isinstance(refused, Unreachable) and not self.pushes:
                        break  # the host may reach it all the same
                    yield from refused.problems
        for server in plan.models:
            try:
                if server.action in ("start", "install"):
                    yield from self.check_projector(server.files)
            except Refused as refused:
                yield from refused.about(f'server "{server.name}"').problems

    def check_projector(self, files: ServerFiles) -> list[Decision]:
        """Does nothing while one of the two files is out of reach."""
        if files.projector is None:
            return []
        headers = []
        for file in (files.weights[0], files.projector):
            try:
                if (head := self._head(file)) is None:
                    return []
                headers.append(projector.read_header(head))
            except Unreachable:
                return []
            except NotGguf as error:
                choice = f"leave it to llama.cpp to check {files.projector.name}"
                return [Decision("mmproj", choice, f"{file.name}: {error}", warning=True)]
        projector.check_pair(files.weights[0].name, headers[0], files.projector.name, headers[1])
        return []

    def _is_here(self, file: ModelFile) -> bool:
        from llamastead.upstream.hub_files import cached_copies

        return self.pushes and bool(cached_copies(file))

    def _head(self, file: ModelFile) -> projector.Head | None:
        if file.action == "keep" or not file.origin:
            return lambda count: base64.b64decode(
                self._shell.must(
                    f"read {file.path}", script("head", file=file.path, count=count)
                ).text
            )
        if location := self.locations.get(file.path):
            from llamastead.upstream.hub_files import read

            return lambda count: b"".join(read(location, 0, min(count, file.size), file.size))
        return None
