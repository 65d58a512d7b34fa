"""pyinfra host data as typed, validated values."""
