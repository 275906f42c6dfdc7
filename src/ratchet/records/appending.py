# MOVED
from ratchet.records.writing import append_rows, headings  # noqa: F401
