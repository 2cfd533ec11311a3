"""Does the work: data, search, training, finalists and the command line."""
