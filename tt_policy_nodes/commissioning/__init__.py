"""Setting a robot up: `tt-policy init` drafts its robot file from evidence, and the doctor holds a file against it."""
