# MOVED
from ratchet.sampler.sample import Avoid  # noqa: F401
