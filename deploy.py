"""The whole run: pyinfra inventory/home.py deploy.py"""

from llamastead.run import deploy

deploy()
