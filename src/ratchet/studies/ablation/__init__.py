"""Which parts of a system earn their place, and the parts of ratchet's own that it tests."""
