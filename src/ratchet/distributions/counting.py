# MOVED
from ratchet.distributions.exact import (  # noqa: F401
    POSITIONS,
    distribution,
    enumerate_answers,
    misread_in,
    of_replies,
)
from ratchet.distributions.peakedness import of_log, peakedness  # noqa: F401
