"""The process's environment: backend, hardware, artifact cache, deadlines and events."""
