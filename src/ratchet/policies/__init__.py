"""The built-in policies. Each is an async function of a `Search`, as a user's own is."""

from ratchet.policies.built_in import iid, iid_cached, likeliest, prompt, rejection, tree, vote

__all__ = ["iid", "iid_cached", "likeliest", "prompt", "rejection", "tree", "vote"]
