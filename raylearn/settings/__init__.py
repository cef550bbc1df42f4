"""What settings are made of: their base class, schedules, variables, and the user's code that they name."""
