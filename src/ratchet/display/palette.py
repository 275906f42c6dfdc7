# MOVED
from ratchet.display.labels import KINDS, kind_of  # noqa: F401
