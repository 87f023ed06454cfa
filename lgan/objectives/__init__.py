"""What the modules minimise: divergences, proper scores and penalties, as plain functions."""
