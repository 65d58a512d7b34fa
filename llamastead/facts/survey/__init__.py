"""What a host is, from one run of the script survey.sh."""

from collections.abc import Mapping
from dataclasses import dataclass

from llamastead.facts.docker import Engine, parse_engine
from llamastead.facts.gateway import GatewayFacts
from llamastead.facts.guest import Guest, parse_guest
from llamastead.facts.hypervisor import Hypervisor, parse_hypervisor
from llamastead.facts.sections import Sections
from llamastead.facts.survey.deployed import Builds, ModelFiles, Records, Servers
from llamastead.facts.survey.gpu import Cards, CudaTools, NvidiaDriver
from llamastead.facts.survey.machine import Cpu, Memory, Storage
from llamastead.facts.survey.system import Accounts, Kernels, OperatingSystem, Packages
from llamastead.facts.survey.workers import LinkFacts, WorkerFacts


@dataclass(frozen=True)
class Survey:
    os: OperatingSystem
    kernels: Kernels
    packages: Packages
    accounts: Accounts
    cpu: Cpu
    memory: Memory
    storage: Storage
    cards: Cards
    driver: NvidiaDriver
    cuda: CudaTools
    guest: Guest
    hypervisor: Hypervisor
    docker: Engine
    builds: Builds
    models: ModelFiles
    servers: Servers
    gateway: GatewayFacts
    worker: WorkerFacts
    links: LinkFacts
    records: Records


def parse_survey(sections: Mapping[str, str]) -> Survey:
    said, guest = Sections(sections), parse_guest(sections)
    return Survey(
        os=OperatingSystem.parse(said),
        kernels=Kernels.parse(said),
        packages=Packages.parse(said),
        accounts=Accounts.parse(said),
        cpu=Cpu.parse(said),
        memory=Memory.parse(said, guest.unprivileged),
        storage=Storage.parse(said),
        cards=Cards.parse(said),
        driver=NvidiaDriver.parse(said),
        cuda=CudaTools.parse(said),
        guest=guest,
        hypervisor=parse_hypervisor(said),
        docker=parse_engine(said),
        builds=Builds.parse(said),
        models=ModelFiles.parse(said),
        servers=Servers.parse(said),
        gateway=GatewayFacts.parse(said),
        worker=WorkerFacts.parse(said),
        links=LinkFacts.parse(said),
        records=Records.parse(said),
    )
