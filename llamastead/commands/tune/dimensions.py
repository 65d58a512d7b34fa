"""What is worth trying for a server, with the likeliest gains first."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

from llamastead.base.problems import Refused
from llamastead.commands.tune.search import Changes, Dimension, Round
from llamastead.commands.tune.subject import Subject
from llamastead.data.tables import table
from llamastead.memory.estimate import context_of
from llamastead.planning.backends.backend import backends
from llamastead.settings.args import value_of
from llamastead.settings.option_names import long_name

_BATCH_SECONDS = 6  # the longest prompt that is worth measuring batch sizes on
_CARD_BATCH = 2048  # short prompts understate a card, most of all with weights in RAM
_DISK_SPEED = 80e6  # bytes a second, of a slow one
_SHADER_SECONDS = 120

_Speeds = Mapping[str, float]


class Dimensions:
    def __init__(self, subject: Subject, goal: Collection[str], allowed: Collection[str]) -> None:
        self._subject, self._goal, self._allowed = subject, goal, allowed

    def all(self) -> list[Dimension]:
        return [
            Dimension(name, rounds)
            for name, rounds in {
                "back end": self._backend,
                "n-cpu-moe": self._offload,
                "threads": self._threads,
                "threads-batch": self._prompt_threads,
                "batch sizes": self._batches,
                "speculation": self._speculation,
                "load mode": self._load_mode,
                "kv-cache": self._cache,
                "context": self._context,
            }.items()
        ]

    def _round(self, present: Changes, tried: Round, otherwise: str) -> Round | str:
        """Of the candidates that change something, and fit."""
        subject, usable = self._subject, []
        for candidate in tried.candidates:
            try:
                whole = {**present, **candidate}
                is_new = {*subject.changed(whole).options} != {*subject.changed(present).options}
                if is_new and subject.fits(whole):
                    usable.append(candidate)
            except Refused:
                continue
        return replace(tried, candidates=usable) if usable else otherwise

    def _backend(self, present: Changes, _: _Speeds) -> Round | str:
        now = self._subject.changed(present).placement.backends
        built = [each for each in self._subject.budget.hardware.used if each.vendors]
        if not now or len(built) < 2:
            one, another, *_more = (each.name for each in backends())
            return f'"llama_backends" does not have both "{one}" and "{another}"'
        server = self._subject.server
        # A launcher may number its devices anew. The user's numbers are those of the cards.
        cards, places = self._subject.budget.hardware.cards, self._subject.demand.places
        if not {*places} <= {card.address for card in cards}:
            return '"env" chooses its devices'
        others, candidates = [each for each in built if each is not now[0]], []
        for other in others:
            driven = [card.address for card in cards if other.drives(card)]
            if {*places} <= {*driven}:
                named = ",".join(f"{other.prefix}{driven.index(place)}" for place in places)
                unset = dict.fromkeys(["gpus"] * (server.settings.gpus is not None))
                candidates.append({"--device": named} | unset)
        tried = Round(candidates, slower_start=_SHADER_SECONDS)
        labels = " or ".join(other.label for other in others)
        return self._round(present, tried, f"{labels} cannot drive its cards")

    def _offload(self, present: Changes, _: _Speeds) -> Round | str:
        if not self._subject.demand.places:
            return "it runs on the CPU"
        if not all(self._subject.demand.vram):
            return "its card does not report its VRAM"
        most = self._subject.offload(present)
        candidates = [most] * bool(most)
        # A card that is full to the brim may be slower than one with a little to spare.
        if (count := most.get("--n-cpu-moe")) and int(count) + 2 < self._subject.choices(
            present
        ).cpu_moe:
            candidates.append({**most, "--n-cpu-moe": str(int(count) + 2)})
        return self._round(present, Round(candidates), "no more of it fits on its cards")

    def _counts(self, but: int) -> list[str]:
        survey = self._subject.budget.survey
        cores = min(survey.cpu.physical_cores or survey.cpu.cores, survey.cpu.cores)
        counts = (cores, cores - 1, cores * 3 // 4, cores // 2, survey.cpu.cores, cores // 4)
        return [str(count) for count in dict.fromkeys(counts) if count not in (0, but)]

    def _threads(self, present: Changes, _: _Speeds) -> Round | str:
        generating, reading = threads_of(self._subject, present)
        # Prompts follow --threads, and their own threads are tuned next.
        held = {"--threads-batch": str(reading)} if "prompt" in self._goal else {}
        candidates = [{"--threads": count, **held} for count in self._counts(generating)]
        return self._round(present, Round(candidates, ("generation",)), "it has one core")

    def _prompt_threads(self, present: Changes, _: _Speeds) -> Round | str:
        counts = self._counts(threads_of(self._subject, present)[1])
        candidates = [{"--threads-batch": count} for count in counts]
        return self._round(present, Round(candidates, ("prompt",)), "it has one core")

    def _batches(self, present: Changes, speeds: _Speeds) -> Round | str:
        subject, now = self._subject, self._subject.choices(present)
        context = context_of(subject.demand.model.shape, now) if subject.demand.model else 4096
        context //= 1 if now.unified else now.slots
        least = max(now.ubatch, _CARD_BATCH if subject.demand.places else 0)
        reach = min(max(speeds["prompt"] * _BATCH_SECONDS, least), context)
        sizes = [size for size in table("tuning")["micro_batches"] if size <= reach]
        batch = _number(subject, present, "--batch-size") or table("memory")["defaults"]["batch"]
        candidates = []
        for size in (size for size in sizes if size != min(now.ubatch, context)):
            candidate: Changes = {"--ubatch-size": str(size)}
            candidate = {**candidate, **({"--batch-size": str(size)} if size > batch else {})}
            if not subject.fits({**present, **candidate}):  # more experts in RAM may pay for it
                candidate = {**candidate, **subject.offload({**present, **candidate})}
            candidates.append(candidate)
        moves = any(key.startswith("--n-") for candidate in candidates for key in candidate)
        affects = ("prompt", "generation") if moves else ("prompt",)
        tried = Round(candidates, affects, {"prompt": max(sizes, default=0)})
        return self._round(present, tried, "no other size fits")

    def _speculation(self, present: Changes, _: _Speeds) -> Round | str:
        subject, rules = self._subject, table("tuning")
        if "--spec-type" not in (subject.known or ()):
            return "its build has no --spec-type"
        now, model = subject.choices(present), subject.demand.model
        candidates: list[Changes] = []
        if any(kind.startswith("draft-") for kind in now.speculation):
            counts = (count for count in rules["draft_tokens"] if count != now.draft_tokens)
            candidates += [{"--spec-draft-n-max": str(count)} for count in counts]
            without = {"draft": None} if subject.server.files.draft else {}
            candidates.append({"--spec-type": "none", **without})
        else:
            own = ["draft-mtp"] * bool(model and model.shape.mtp_layers)
            kinds = [*own, *rules["self_drafts"], *["none"] * bool(now.speculation)]
            candidates += [{"--spec-type": kind} for kind in kinds]
        # Too few tokens would end before a guess could be made.
        tried = Round(candidates, ("generation",), {"generation": 128}, needs_server=True)
        return self._round(present, tried, "no draft fits")

    def _load_mode(self, present: Changes, _: _Speeds) -> Round | str:
        now = self._subject.choices(present)
        modes = ("mlock", "mmap+mlock") if now.mlock else ("none", "mmap")
        reading = sum(file.size for file in self._subject.server.files.all) / _DISK_SPEED
        tried = Round([{"--load-mode": modes[not now.mapped]}], slower_start=reading)
        return self._round(present, tried, "its weights do not fit in RAM without mmap")

    def _cache(self, present: Changes, _: _Speeds) -> Round | str:
        now = self._subject.choices(present)
        if "kv-cache" not in self._allowed:
            return "it costs quality; to try it, add --allow kv-cache"
        if not now.flash_attention or {now.type_k, now.type_v} - {"f16", "bf16", "f32"}:
            return "it is quantized already, or flash attention is off"
        smaller = {"--cache-type-k": "q8_0", "--cache-type-v": "q8_0"}
        return self._round(present, Round(self._spending(present, [smaller])), "it does not fit")

    def _context(self, present: Changes, _: _Speeds) -> Round | str:
        if "context" not in self._allowed:
            return "it halves the context; to try it, add --allow context"
        context = self._subject.choices(present).context or 0
        halves = [{"--ctx-size": str(context // 2)}] * (context >= 8192)
        candidates = [each for each in self._spending(present, halves) if len(each) > 1]
        return self._round(
            present,
            Round(candidates),
            "halving the context would not let more of the model fit on a card",
        )

    def _spending(self, present: Changes, savings: Iterable[Changes]) -> list[Changes]:
        """Each with the VRAM that it frees put to use."""
        return [{**each, **self._subject.offload({**present, **each})} for each in savings]


def threads_of(subject: Subject, changes: Changes) -> tuple[int, int]:
    """For generating and for prompts, as llama-server would take them."""
    survey = subject.budget.survey

    def count(flag: str, default: int) -> int:
        given = _number(subject, changes, flag)
        return default if given is None else given if given > 0 else survey.cpu.cores

    generating = count("--threads", survey.cpu.physical_cores or survey.cpu.cores)
    return generating, count("--threads-batch", generating)


def _number(subject: Subject, changes: Changes, flag: str) -> int | None:
    server = subject.changed(changes)
    options = tuple(replace(option, flag=long_name(option.flag)) for option in server.options)
    variable = f"LLAMA_ARG_{flag[2:].removesuffix('-size').upper().replace('-', '_')}"
    given = value_of(options, flag) or server.settings.env.get(variable, "")
    return int(given) if re.fullmatch(r"-?[0-9]{1,9}", given.strip()) else None
