# MOVED
from ratchet.answers import WITHHELD, Key, Suited, identity, name_of, read, settles  # noqa: F401
