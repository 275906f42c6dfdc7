"""Python that the notebooks need, and that is too long for a cell. It uses public names only."""
