# MOVED
from ratchet.logs.model import logs_in, shared_tasks  # noqa: F401
