# Refreshes apt's lists, then shows where they come from. A repository that fails is not fatal:
# whether the packages can be had is decided next.
# Uses: apt_tools
for _ in $(seq 120); do
    said=$(apt-get -q update 2>&1)
    case $said in *"Could not get lock"*) sleep 5 ;; *) break ;; esac
done
section errors
echo "$said" | grep -E '^(E|W|Err):'
section targets
apt-get indextargets --format '$(ORIGIN)|$(REPO_URI)|$(RELEASE)|$(CODENAME)|$(COMPONENT)' \
    'Created-By: Packages'
for file in /etc/apt/sources.list /etc/apt/sources.list.d/*.list /etc/apt/sources.list.d/*.sources \
    "$NVIDIA_KEY" "$NVIDIA_PIN" "$TOOLKIT_KEY"; do
    [ -f "$file" ] && section "source $file" && cat "$file"
done
exit 0
