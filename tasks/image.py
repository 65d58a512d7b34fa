"""With the runtime "docker": set the engine up, and make the build's image."""

from llamastead.run import task

task("image")
