"""What every row of a table obeys: how such rules are found, read from text, and kept."""
