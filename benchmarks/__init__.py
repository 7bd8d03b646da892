"""Speed, memory and requests, on a real API server. Needs Linux."""
