"""What components hand each other: experience, weights and reports."""
