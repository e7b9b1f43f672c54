"""A simulated arm and car, and the files that the nodes need to run against them."""
