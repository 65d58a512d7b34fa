"""What sets up, proves and steers a gateway."""
