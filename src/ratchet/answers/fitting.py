# MOVED
from ratchet.tasks.keys import fitted  # noqa: F401
