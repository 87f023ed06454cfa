"""What a fit needs around a module's training step: its rows, its phases and its optimiser."""
