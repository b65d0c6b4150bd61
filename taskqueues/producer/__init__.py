"""Private: from a signature to a job."""
