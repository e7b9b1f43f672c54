"""The planner's layers and its forward pass, on any back end."""
