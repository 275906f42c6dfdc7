# MOVED
from ratchet.tasks.golds import options_in  # noqa: F401
