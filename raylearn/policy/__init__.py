"""A finished policy: loading, scoring and exporting it."""
