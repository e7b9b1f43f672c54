"""From the map, the vehicle and its surroundings to the model's raw input tensors."""
