"""What every kind of policy shares: its interface, the registry of kinds, and a robot's keys and scales."""
