import shutil

from tests.lab import cache


def copy_checkout(destination):
    """The working tree as a clone would have it, uncommitted changes included."""
    git = ("git", "-c", "safe.directory=*", "-C", cache.CHECKOUT)
    names = cache.run(*git, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
    for name in names.split("\0"):
        if (cache.CHECKOUT / name).is_file() and name != "llamastead.lock":
            (destination / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(cache.CHECKOUT / name, destination / name)
    return destination
