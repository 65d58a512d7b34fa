"""What a deploy prints, and text that fits a terminal."""
