"""Reading Lanelet2 maps."""
