# MOVED
from ratchet.records.reading import MAX_LINE, NoHeader, filled_lines, mended, numbered_lines, parse_json  # noqa: F401
