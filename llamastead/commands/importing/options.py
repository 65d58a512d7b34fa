"""The options that count, which are taken out one by one as they become a server's keys."""

import posixpath
import re

from llamastead.base.problems import Refused
from llamastead.commands.importing.command import Command, Given
from llamastead.commands.importing.words import is_unknown, shown
from llamastead.data.tables import table
from llamastead.formats.path_lists import join_paths, split_paths
from llamastead.settings.option_names import identity

LOGIN = re.compile(r"://[^/\s]*@")
_JSON_SETTINGS = re.compile(r"--((web)?ui-config|mcp-servers-json)")
_SECRET_SETTING = re.compile(r"(?i)(api_?key|token|secret|password|authorization|bearer)\b")
NOT_EXPANDED = "takes its value from the shell or from a placeholder, and is left out."


class Options:
    def __init__(self, given: list[Given], command: Command) -> None:
        self._command, self._notes = command, command.scope.notes
        adding = table("option_names")["adding"]
        last = {identity(option.flag): option for option in given}
        self._options = [o for o in given if o.flag in adding or last[identity(o.flag)] is o]

    def take(self, flag: str) -> Given | None:
        found = next((option for option in self._options if option.flag == flag), None)
        self._options = [option for option in self._options if option is not found]
        return found

    def text(self, flag: str) -> str | None:
        """As the command has it."""
        option = self.take(flag)
        if option and not option.text:
            raise Refused(f"{flag} has no value.", "Paste the whole command.")
        return option.text if option else None

    def value(self, flag: str) -> str | None:
        """As the host would have it."""
        return self.usable(flag, self.text(flag))

    def usable(self, flag: str, text: str | None) -> str | None:
        option = self._for_the_host(Given(flag, (text,))) if text else None
        return option.text if option else None

    def flags(self) -> list[str]:
        return [option.flag for option in self._options]

    def rest(self) -> list[Given]:
        return [option for option in map(self._for_the_host, self._options) if option]

    def _for_the_host(self, option: Given) -> Given | None:
        flag, gaps = option.flag, self._notes.to_fill_in
        if LOGIN.search(option.text) or holds_login(flag, option.text):
            gaps.append(f"{flag} holds a login, and is left out.")
            return None
        if option.values and takes_path(flag):
            if (paths := self._host_paths(flag, option.values[0])) is None:
                gaps.append(
                    f"{flag} is left out: {shown(option.text)} is in the container or in a volume "
                    "of Docker's, not in a folder of the host."
                )
                return None
            option = Given(flag, (paths, *option.values[1:]))
        if is_unknown(option.text):
            is_shown = takes_path(flag) or re.fullmatch(r"\$\w+", shown(option.text))
            gaps.append(f"{flag} {NOT_EXPANDED}" + f" It is {shown(option.text)}." * bool(is_shown))
            return None
        return option

    def _host_paths(self, flag: str, value: str) -> str | None:
        if flag not in table("options")["file_lists"]:
            return self._host_path(value)
        parts = split_paths(value, flag.endswith("-scaled"))
        moved = [(path, scale) for old, scale in parts if (path := self._host_path(old))]
        return value if moved == parts else join_paths(moved) if len(moved) == len(parts) else None

    def _host_path(self, path: str) -> str | None:
        folder, container = self._command.scope.folder, self._command.container
        if container:
            return container.host_path(path, folder)
        if folder and re.match(r"[\w.](?!:[\\/])", path):
            return posixpath.normpath(f"{folder}/{path}")
        return path


def holds_login(flag: str, value: str) -> bool:
    """The settings of the web chat and of its tools may have keys of other services."""
    return bool(_JSON_SETTINGS.fullmatch(flag) and _SECRET_SETTING.search(value))


def takes_path(flag: str) -> bool:
    return is_read(flag) or re.search(table("option_names")["paths"], flag) is not None


def is_read(flag: str) -> bool:
    return any(flag in flags for flags in table("options")["read_files"].values())
