"""What the documented functions and commands compute. Each returns a `Result`."""
