"""What the servers need of a host: packages, the driver, accounts and Docker."""
