"""A float's last bits differ between processors, so nothing may depend on them."""

DECIMALS = 12


def steady(value: float) -> float:
    """Without its last bits, so that it prints and ties alike everywhere. Never -0.0."""
    return round(float(value), DECIMALS) + 0.0
