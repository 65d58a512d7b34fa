# Puts back the driver whose replacement was cut short. A job.
# Uses: apt_tools driver_copy
finish_dpkg
restore_driver
