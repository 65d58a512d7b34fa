"""A planned server, its generation, and how it is reached and asked."""

import hashlib
import json
import posixpath
from dataclasses import dataclass, field, replace
from typing import Literal

from llamastead.base import layout
from llamastead.base.problems import Problem
from llamastead.facts.installed import Hold, InstalledServer
from llamastead.facts.launch_record import Recorded
from llamastead.facts.launcher import Launch
from llamastead.facts.stored_files import StoredGeneration
from llamastead.planning.decision import Decision
from llamastead.planning.models.files import ServerFiles
from llamastead.planning.servers.placement import Placement
from llamastead.settings.args import Options, value_of
from llamastead.settings.duration import duration_text
from llamastead.settings.option_names import long_name
from llamastead.settings.server import Question, Server

Action = Literal["keep", "enable", "prove", "start", "install"]
Role = Literal["chat", "embed", "rerank"]
LOAD_SECONDS = 1800  # 100 GB from a hard disk
ANY_ADDRESS = {"0.0.0.0": "127.0.0.1", "::": "::1"}


@dataclass(frozen=True)
class Generation(Recorded):
    """All that one start of a server depends on, named by its content."""

    server: str
    launcher: str
    unit: str  # empty without systemd
    compose: str = ""  # empty without Docker
    record: str = field(default="", compare=False)
    socket: str = ""  # these two units are empty without "idle_stop"
    proxy: str = ""

    @classmethod
    def of(cls, server: str, kept: InstalledServer | StoredGeneration | Hold) -> "Generation":
        return cls(
            server, kept.launcher, kept.unit, kept.compose, kept.record, kept.socket, kept.proxy
        )

    def hold(self, intent: str, left: str, question: str) -> Hold:
        others = (self.compose, self.record, self.socket, self.proxy)
        return Hold(intent, left, self.launcher, self.unit, question, *others)

    @property
    def name(self) -> str:
        parts = [self.launcher, self.unit, *filter(None, [self.compose, self.socket, self.proxy])]
        return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:12]

    @property
    def folder(self) -> str:
        return generation_folder(self.server, self.name)


def generation_folder(server: str, generation: str) -> str:
    return f"{layout.GENERATIONS}/{server}/{generation}"


@dataclass(frozen=True)
class ServerPlan:
    name: str
    settings: Server
    files: ServerFiles
    placement: Placement
    args: tuple[str, ...]
    generation: Generation
    runs: bool
    installed: InstalledServer | None
    action: Action
    reason: str
    key: str = field(repr=False, default="")
    program: str = ""
    translations: tuple[str, ...] = ()
    intent: str = ""  # changes with its pins and settings, whether or not their build exists yet
    hold: Hold | None = None
    bad_file: Problem | None = None  # one that its options name, and that it cannot start with
    wanted: Launch | None = None  # what its settings ask for, while it is held on another
    secrets: str = field(repr=False, default="")  # the values of "env" from this machine, as shell
    options: Options = ()  # `args`, before they are words
    members: tuple["ServerPlan", ...] = ()  # of a swap group. Read them through `models`.

    @property
    def models(self) -> list["ServerPlan"]:
        """What answers on its port: itself, or each member with the unit's state as its own."""
        old = self.installed
        return [
            replace(
                member,
                generation=self.generation,
                runs=self.runs,
                installed=old
                and replace(old, proof=old.proof and old.proof.of_member(member.name)),
                action=self.action,
                reason=self.reason,
                key=self.key,
                secrets=self.secrets,
                hold=self.hold,
            )
            for member in self.members
        ] or [self]

    @property
    def group(self) -> str | None:
        """The swap group that it is a member of."""
        return None if self.generation.server == self.name else self.generation.server

    @property
    def unit(self) -> str:
        """A member's is its group's."""
        return layout.unit_name(self.generation.server)

    @property
    def question(self) -> str:
        """As the records hold it."""
        each = {member.name: member.question for member in self.members}
        return json.dumps(each) if each else question_text(self.settings)

    @property
    def keyed(self) -> bool:
        return "--api-key-file" in self.args

    @property
    def role(self) -> Role:
        return role_of(self.settings)

    @property
    def chat_question(self) -> Question | None:
        return self.settings.known_answer if self.role == "chat" else None

    @property
    def decision(self) -> Decision:
        traits = [str(self.placement), *(["locked in memory"] * self.settings.mlock)]
        where = url(self.settings, self.settings.listen)
        for file, scale in self.files.adapters:
            traits.append(f"with the adapter {posixpath.basename(file.name)} at {scale:g}")
        if self.group:
            traits.append(f"loaded on request by {self.unit}")
        if self.generation.compose:
            traits.append("in Docker")
        if self.settings.idle_stop:
            traits.append(f"stops when idle for {duration_text(self.settings.idle_stop)}")
        if self.hold:
            traits.append("rolled back")
        if not self.runs:
            traits.append("stopped")
        return Decision(
            f'server "{self.name}"', f"{self.action}: {where}, {', '.join(traits)}", self.reason
        )


def url(server: Server, address: str | None = None) -> str:
    """By default, as seen from the host itself."""
    address = address or ANY_ADDRESS.get(server.listen, server.listen)
    scheme = "https" if has_tls(server) else "http"
    host = f"[{address}]" if ":" in address else address
    return f"{scheme}://{host}:{server.port}{value_of(server.args, '--api-prefix') or ''}"


def has_tls(server: Server) -> bool:
    return bool(value_of(server.args, "--ssl-key-file") or server.env.get("LLAMA_ARG_SSL_KEY_FILE"))


def direct_address(server: Server) -> tuple[str, int]:
    """What llama-server itself binds. A request there neither wakes it nor keeps it awake."""
    if not server.idle_stop:
        return server.listen, server.port
    # Below the ephemeral ports, and never the server's own.
    first = 10000 if 20000 <= server.port < 30000 else 20000
    # With a key, another host may read its metrics there.
    address = server.listen if server.api_key or server.on_loopback else "127.0.0.1"
    return address, first + server.port % 10000


def direct_url(server: Server) -> str:
    """Of llama-server itself, as seen from its host."""
    listen, port = direct_address(server)
    return url(server.model_copy(update={"listen": listen, "port": port}))


def key_file_content(key: str) -> str:
    # Twice: given a single key, llama-server logs its last four characters.
    return f"{key}\n{key}\n" if key else ""


def role_of(server: Server) -> Role:
    def is_on(flag: str, variable: str) -> bool:
        said = server.env.get(variable, "").lower()
        flags = (long_name(option.flag) for option in server.args)
        return flag in flags or said in ("1", "on", "true", "enabled")

    if pooling_of(server) == "rank" or is_on("--rerank", "LLAMA_ARG_RERANKING"):
        return "rerank"
    return "embed" if is_on("--embedding", "LLAMA_ARG_EMBEDDINGS") else "chat"


def pooling_of(server: Server) -> str | None:
    return value_of(server.args, "--pooling") or server.env.get("LLAMA_ARG_POOLING")


def question_text(server: Server) -> str:
    """For a server that does not chat, only its role."""
    question = server.known_answer
    if question and (role := role_of(server)) != "chat":
        return role
    return f"{question.prompt} => {question.expect}" if question else ""


def question_of(text: str) -> Question | None:
    prompt, _, expect = text.rpartition(" => ")
    return Question(prompt, expect) if text else None


def questions_of(text: str) -> dict[str, str]:
    """Each member's, from a swap group's record. From any other, none."""
    try:
        each = json.loads(text)
    except (ValueError, RecursionError):
        return {}
    return {name: str(one) for name, one in each.items()} if isinstance(each, dict) else {}
