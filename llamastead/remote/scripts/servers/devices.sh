# The devices that $program sees as the service user, with none hidden by a launcher.
# Takes: program
run_as "$SERVICE_USER" env HOME=/nonexistent timeout 60 "$program" --list-devices
exit 0
