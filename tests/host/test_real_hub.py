import pytest

from llamastead.formats.lock_file import FilePin, Lock, ModelPin, add_to_lock
from llamastead.settings.host import Settings
from llamastead.upstream.hub import list_repository
from tests.lab import cache
from tests.lab.site import STORE, server


@pytest.mark.slow
def test_a_file_of_the_real_hub_is_resolved_fetched_and_verified(site):
    """Not a GGUF, so no quant could name it: the test writes the pin."""
    hub = Settings().llama_hub
    listing = list_repository(hub, cache.MODEL, "main")
    (file,) = [file for file in listing.files if file.path == "model.safetensors"]
    assert file.size == 269_060_552

    pin = ModelPin(repo=listing.repo, commit=listing.commit, files=(FilePin(**vars(file)),))
    add_to_lock(site.folder.lock, Lock(models={f"{cache.MODEL.lower()}:F16": pin}))
    site.settings["llama_hub"] = hub
    site.servers["real"] = server(model=f"{cache.MODEL}:F16", enabled=False)
    site.converge("tasks/models.py")
    assert site.holds(file, f"{STORE}/{file.sha256}/model.safetensors.gguf")
