"""Writing cassettes. The stub plays them."""
