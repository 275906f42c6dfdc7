"""A rate limit that refills steadily, as hosted providers have."""


class Bucket:
    def __init__(self, rate, size):
        self.rate, self.size = rate, size
        self.left, self.at = size, None

    def wait(self, now):
        """Admit a request and return 0, or else return the seconds until one would be admitted."""
        self.left = min(self.size, self.left + (now - (self.at or now)) * self.rate)
        self.at = now
        if self.left < 1:
            return (1 - self.left) / self.rate
        self.left -= 1
        return 0
