"""Background work: jobs are rows, and any process may run them."""
