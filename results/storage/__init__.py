"""The run directory: journals, models, predictions and the migration of released formats."""
