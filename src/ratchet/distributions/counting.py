# MOVED
from ratchet.distributions.exact import POSITIONS, distribution, misread_in  # noqa: F401
from ratchet.distributions.peakedness import of_log, peakedness  # noqa: F401
from ratchet.distributions.exact import enumerate_answers, of_replies  # noqa: F401
