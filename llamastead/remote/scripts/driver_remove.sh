# Removes the driver that we installed. A job.
set -e
finish_dpkg
remove_driver "$@"
