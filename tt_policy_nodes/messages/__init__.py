"""ROS messages as plain Python objects and CDR bytes. Nothing here needs a ROS installation."""
