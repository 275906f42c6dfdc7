# MOVED
from ratchet.constraints import Equals, NotReply, from_dict, whole  # noqa: F401
