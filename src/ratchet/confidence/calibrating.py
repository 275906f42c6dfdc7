# MOVED
from ratchet.confidence import calibrate  # noqa: F401
