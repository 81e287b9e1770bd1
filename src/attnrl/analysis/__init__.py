"""Loading studies, statistics and hypothesis tests, with NumPy, pandas, SciPy and YAML only."""
