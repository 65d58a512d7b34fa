# Every version of "$@" that apt knows, with where it comes from.
# Uses: apt_tools
apt-cache madison "$@" 2>/dev/null
exit 0
