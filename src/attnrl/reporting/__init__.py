"""The HTML report with its tables and figures, the status table, and the W&B Report."""
