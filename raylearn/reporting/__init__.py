"""The report with which someone can sign a policy off."""
