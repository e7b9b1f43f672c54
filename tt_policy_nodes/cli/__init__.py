"""The `tt-policy` command."""
