"""Every decision and every refusal, as pure functions."""
