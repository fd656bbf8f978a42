"""A run's folder, the job that it belongs to, and the files that it saves."""
