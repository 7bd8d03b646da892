"""What the clients of both APIs share."""
