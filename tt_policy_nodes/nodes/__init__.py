"""What the nodes do, apart from how messages reach them. Nothing here imports rclpy."""
