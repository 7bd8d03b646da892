"""`make soak`: two replicas, random work, and everything going wrong."""
