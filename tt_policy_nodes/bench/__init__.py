"""What `tt-policy bench` runs, counts and times."""
