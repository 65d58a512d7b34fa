"""Has apt add a plan's sources, list their candidates, and simulate and install its packages."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager

from llamastead.base.problems import Refused, quoted_lines
from llamastead.operations import diffs
from llamastead.operations.system.installer import Simulation
from llamastead.output import report
from llamastead.planning.apt.candidates import read_candidates
from llamastead.planning.apt.repositories import MARK, TOOLKIT_MARK
from llamastead.planning.apt.simulation import arriving, check_kernel, check_simulation, going
from llamastead.planning.apt.sources import our_sources
from llamastead.planning.package_manager import Repository
from llamastead.remote.scripts import script
from llamastead.remote.shell import ConnectionLost, Output
from llamastead.session.deployment import Deployment

APT_SECONDS = 1200
_BAD_SIGNATURE = re.compile(r"(?i)signature|not signed|no longer signed|NO_PUBKEY|GPG error")


class Sources:
    def __init__(self, deployment: Deployment) -> None:
        self._deployment = deployment
        self._lists = self._update()
        self._before = self._lists.each("source")
        self._targets = self._lists["targets"]
        self._changed: dict[str, str] = {}

    @property
    def errors(self) -> list[str]:
        return self._lists["errors"].splitlines()

    def settle(self) -> None:
        """Until apt has all that the plan takes from it. Each round rules a driver source out."""
        deployment = self._deployment
        while True:
            if deployment.plan.problems:
                raise Refused.over(deployment.plan.problems)
            before, packages = deployment.plan, deployment.plan.packages
            if self._write(self._wanted()):
                self._lists = self._update()
            if any(source == "nvidia" for source, _ in packages.questions):
                self._check_nvidias(packages.nvidia_repository, MARK)
            if packages.toolkit_repository:
                self._check_nvidias(packages.toolkit_repository, TOOLKIT_MARK)
            questions = [q for q in packages.questions if q not in deployment.candidates]
            if not questions:
                return
            text = script("apt_candidates", [package for _, package in questions])
            candidates = read_candidates(deployment.shell.must("ask apt", text).text, questions)
            deployment.learn(candidates)
            now = deployment.plan
            if not now.problems and now.packages.missing != packages.missing:
                changed = [d for d in now.decisions if d not in before.decisions]
                report.decisions(deployment.host, changed)
            # A mirror that is down today must not decide where the driver comes from for good.
            failed = [line for line in self.errors if line.startswith(("E:", "Err:"))]
            distribution = any(source != "nvidia" for source, _ in questions)
            if failed and distribution and now.packages.missing != packages.missing:
                raise Refused(
                    'apt cannot find the driver, and "apt-get update" '
                    f"failed:{quoted_lines(failed[:4])}",
                    'Nothing was installed. Make "apt-get update" work, and deploy again.',
                )

    def simulate(self) -> Simulation:
        deployment = self._deployment
        plan, survey = deployment.plan, deployment.survey
        planned = plan.packages
        text = script(
            "apt_simulate",
            planned.missing,
            if_offered=" ".join(planned.if_offered),
            placeholder=planned.placeholder,
            removes=" ".join(planned.removes),
        )
        output = deployment.shell.run(text, APT_SECONDS)
        check_simulation(
            output["removal"], plan.driver, survey.packages.installed, may_go=planned.removes
        )
        if not output.ok:
            said = output["simulation"] or output["removal"] or output.text
            fix = 'Check that "apt-get update" works on the host, and that no pin or held package '
            fix += "stands in the way."
            if re.search(r"(?m)^E: .*proxmox-", said):
                fix = (
                    "The kernel's headers come from Proxmox's own repository. Without a "
                    'subscription, enable "No-Subscription" under Updates, Repositories.'
                )
            raise Refused(
                "apt cannot install the packages:"
                + quoted_lines([*self.errors[:3], *said.splitlines()[-8:]]),
                f"Nothing was installed. {fix}",
            )
        check_simulation(output["simulation"], plan.driver, survey.packages.installed)
        if plan.driver.driver_source and not plan.driver.in_guest:
            check_kernel(output["simulation"], survey)
        return Simulation(
            arriving(output["simulation"]), output["offered"].split(), output["placeholder"]
        )

    def as_found(self, path: str) -> str:
        return self._before.get(path, "")

    def undo(self) -> None:
        self._write({})

    def _wanted(self) -> dict[str, str]:
        deployment = self._deployment
        packages, wanted = deployment.plan.packages, {}
        if packages.components:
            wanted = our_sources(
                {p: t for p, t in self._before.items() if p.endswith((".list", ".sources"))},
                self._targets,
                deployment.survey.os.codename,
                packages.components,
                deployment.plan.system["origin"],
            )
        for repository in filter(None, (packages.nvidia_repository, packages.toolkit_repository)):
            if repository.key_url:  # before the entry that names it
                file = repository.key_file
                wanted[file] = self._changed.get(file) or self._fetch_key(repository.key_url)
            wanted |= repository.files
        return wanted

    def _fetch_key(self, url: str) -> str:
        output = self._deployment.shell.run(script("apt_key", url=url))
        if not output["key"].startswith("-----BEGIN PGP PUBLIC KEY BLOCK-----"):
            said = output["key"].splitlines()[:1] or output.text.splitlines()[-3:]
            raise Refused(
                f"{url} did not return a signing key:{quoted_lines(said)}",
                "Nothing was installed. Check that the host itself can reach that address.",
            )
        return output["key"] + "\n"

    def _check_nvidias(self, repository: Repository | None, mark: str) -> None:
        if not (errors := [line for line in self.errors if mark in line]):
            return
        if repository and repository.fingerprint and _BAD_SIGNATURE.search("\n".join(errors)):
            raise Refused(
                f"NVIDIA's repository is not signed by the key {repository.fingerprint}, or apt "
                f"does not accept that key:{quoted_lines(errors[:3])}",
                "Nothing was installed. Check the host's clock and any proxy. If NVIDIA has "
                "changed its key, upgrade llamastead.",
            )
        if any(line.startswith(("E:", "Err:")) for line in errors):
            raise Refused(
                f"apt cannot read NVIDIA's repository:{quoted_lines(errors[:3])}",
                "Nothing was installed. Check that the host itself can reach that address.",
            )

    def _update(self) -> Output:
        report.progress(self._deployment.host, "packages: updating apt's lists")
        return self._deployment.shell.must("update apt's lists", script("apt_update"), APT_SECONDS)

    def _write(self, wanted: Mapping[str, str]) -> bool:
        """Whatever an earlier call changed, and this one does not name, is put back."""
        wrote = False
        for path in {**wanted, **self._changed}:
            before = self._before.get(path, "")
            content = wanted.get(path, before)
            if content != self._changed.get(path, before):
                diffs.show(
                    self._deployment, diffs.Edit(path, self._changed.get(path, before), content)
                )
                self._changed[path], wrote = content, True
                mode = 600 if re.search(r"//[^/\s]*@", content) else 644  # a mirror's login
                text = script("apt_source", file=path, content=content, mode=mode)
                self._deployment.shell.must(f"write {path}", text)
        return wrote


class Apt:
    def __init__(self, deployment: Deployment) -> None:
        self._deployment = deployment

    def update(self) -> None:
        self._deployment.shell.must("update apt's lists", script("apt_update"), APT_SECONDS)

    @contextmanager
    def on_trial(self) -> Iterator[Sources]:
        sources = Sources(self._deployment)
        try:
            sources.settle()
            yield sources
        except ConnectionLost:
            raise
        except Refused:
            sources.undo()
            raise

    def install_script(self, packages: Sequence[str]) -> str:
        return script("apt_install", packages)

    def remove_script(self, staying: Collection[str]) -> str:
        return script("apt_remove", staying=" ".join(staying))

    def dependents(self, packages: Collection[str]) -> list[str]:
        text = script("apt_simulate", if_offered="", placeholder="", removes=" ".join(packages))
        return going(self._deployment.shell.run(text, APT_SECONDS)["removal"], but=packages)
