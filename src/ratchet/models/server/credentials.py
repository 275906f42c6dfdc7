# MOVED
from ratchet.models.server.endpoint import base_url, key_in  # noqa: F401
