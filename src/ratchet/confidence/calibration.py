# MOVED
from ratchet.confidence import Calibration, read_calibration  # noqa: F401
