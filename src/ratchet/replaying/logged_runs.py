# MOVED
from ratchet.replaying.playing import RAN_OUT, run_logs, shuffles_for  # noqa: F401
