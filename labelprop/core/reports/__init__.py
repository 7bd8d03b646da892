"""What we tell people: Events, gauges, `status` and `doctor`."""
