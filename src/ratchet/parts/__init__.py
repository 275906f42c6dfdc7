"""What steers a search, built on `Search` as a user would, and the ways to solve one task."""
