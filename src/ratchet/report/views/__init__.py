"""Each kind of result's figures and sections, by name."""
