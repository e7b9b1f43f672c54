"""GR00T's layers and its forward pass, on any back end."""
