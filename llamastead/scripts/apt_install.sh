# A job, so that neither Ctrl-C nor a dropped connection can stop dpkg half way.
set -e
export DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1 APT_LISTCHANGES_FRONTEND=none
# Where power failed in the middle, apt refuses until this has run. Its own error says more.
[ -z "$(ls /var/lib/dpkg/updates)" ] || dpkg --configure -a --force-confdef --force-confold || true
apt-get -q --yes --no-remove --no-install-recommends \
    -o DPkg::Lock::Timeout=900 -o Acquire::Retries=3 \
    -o Dpkg::Options::=--force-confdef -o Dpkg::Options::=--force-confold install "$@"
