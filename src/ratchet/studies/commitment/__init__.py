"""Whether hints that are committed as constraints help the tries after them."""
