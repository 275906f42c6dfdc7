# MOVED
from ratchet.models.server.model import ServerModel  # noqa: F401
