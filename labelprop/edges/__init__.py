"""The outside world. Each edge turns it into core types, and its errors into ours."""
