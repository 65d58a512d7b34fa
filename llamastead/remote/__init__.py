"""Running a script on a host."""
