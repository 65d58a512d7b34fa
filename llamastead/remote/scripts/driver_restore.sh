# Puts back the driver whose replacement was cut short. A job.
finish_dpkg
restore_driver
