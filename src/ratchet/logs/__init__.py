"""Other tools' sample logs, read into draws."""
