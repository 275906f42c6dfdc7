"""An mlx-lm model on this machine: its weights, its chat template and its networks."""
