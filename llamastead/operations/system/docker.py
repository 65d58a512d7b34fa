"""Sets the Docker engine up, and makes the image of a build."""

from llamastead.base import layout
from llamastead.base.problems import Refused, quoted_lines
from llamastead.operations import jobs
from llamastead.operations.step import Changes, step
from llamastead.planning.build.docker_image import RUNTIME, Docker
from llamastead.planning.servers.option_check import known_fix
from llamastead.remote.scripts import script
from llamastead.session.deployment import Deployment


def seed_settings(deployment: Deployment) -> None:
    """Before the engine is installed, since its package starts it."""
    docker = deployment.plan.docker
    if docker and docker.settings and not deployment.survey.docker.installed:
        text = script("docker_engine", settings=docker.settings, start="", runtime="")
        deployment.shell.must(f"write {layout.DOCKER_SETTINGS}", text)


@step
def set_up(deployment: Deployment) -> Changes:
    docker = deployment.plan.docker
    if docker and (docker.lacks_runtime or not deployment.survey.docker.running):
        yield lambda: _set_up(deployment, docker)


def _set_up(deployment: Deployment, docker: Docker) -> None:
    runtime = RUNTIME if docker.lacks_runtime else ""
    text = script("docker_engine", settings=docker.settings, start="yes", runtime=runtime)
    output = deployment.shell.run(text)
    if not output.ok:
        what = "does not start" + ", or does not accept NVIDIA's runtime" * bool(runtime)
        raise Refused(
            f"Docker {what}:{quoted_lines(output.text.splitlines()[-5:])}",
            f'{layout.DOCKER_SETTINGS} is as it was. "sudo journalctl -u docker" shows more, and '
            '"systemctl cat docker" shows any flag that clashes with that file.',
        )


@step
def build_image(deployment: Deployment) -> Changes:
    docker = deployment.plan.docker
    if docker and not docker.image.present:
        yield lambda: _build_image(deployment, docker)


def _build_image(deployment: Deployment, docker: Docker) -> None:
    image, build = docker.image, deployment.plan.build
    assert build
    job = f"image-{image.tag.partition(':')[2]}"
    text = script(
        "image",
        image=image.tag,
        base=image.base,
        dockerfile=image.dockerfile,
        folder=build.folder,
        drivers="yes" * any(each.image_drivers for each in deployment.plan.stack.hardware.used),
    )
    jobs.cancel_others(deployment, "image", [job])
    jobs.start(deployment, job, text)
    result = jobs.wait(deployment, job, "image")
    if result.status == 0:
        return
    if "== Gathering" not in result.log:
        raise result.failure(
            f"the base image {image.base} could not be pulled",
            'Check that "docker pull" works on the host, or set "llama_docker_base" to an image '
            "that it has.",
        )
    raise result.failure(
        f"the image {image.tag} did not build",
        known_fix(result.log)
        or 'Check that "docker run" works on the host, and that "llama_docker_base" is an image '
        "of the host's own system.",
    )
