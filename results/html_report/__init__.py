"""report.html: a single file with no scripts and no network requests."""
