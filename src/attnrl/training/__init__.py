"""One run: config resolution, validation, the run plan and the runner."""
