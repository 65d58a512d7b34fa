from llamastead.hub import list_repository
from llamastead.scripts import script
from llamastead.settings.host import Settings
from tests.lab import cache


def test_a_file_of_the_real_hub_is_resolved_fetched_and_verified(site):
    """Not a GGUF, so this drives the listing and the host's script directly."""
    hub = Settings().llama_hub
    listing = list_repository(hub, cache.MODEL, "main")
    (file,) = [file for file in listing.files if file.path == "model.safetensors"]
    assert file.size == 269_060_552

    url = f"{hub}/{listing.repo}/resolve/{listing.commit}/{file.path}"
    text = script("fetch", [url], file="/srv/real", sha256=file.sha256, size=file.size, servers="")
    site.machine.write("/srv/fetch.sh", text)
    site.machine.sh("mkdir -p /run/llamastead && sh /srv/fetch.sh")
    assert site.machine.host.file("/srv/real").sha256sum == file.sha256
