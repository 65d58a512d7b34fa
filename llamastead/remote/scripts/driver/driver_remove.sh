# Removes the driver that we installed. A job.
# Uses: apt_tools
set -e
finish_dpkg
remove_driver "$@"
