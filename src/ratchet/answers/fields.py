# MOVED
from ratchet.answers.objects import WHOLE, Slot, Steps, aligned, identity, leaves, name_of, steps_of  # noqa: F401
