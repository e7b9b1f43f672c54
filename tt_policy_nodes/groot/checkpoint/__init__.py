"""What a checkpoint's JSON files say. None of it needs weights or torch."""
