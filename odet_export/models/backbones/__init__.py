"""Feature pyramids of the published families. Each has `strides` and gives a map per stride."""
