# MOVED
from ratchet.cli.flags import build_parser  # noqa: F401
