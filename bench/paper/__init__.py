"""Training runs that put the claims of the data echoing paper to the test."""
