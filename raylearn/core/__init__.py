"""What every layer shares: interfaces, nests of arrays, spaces, schedules, seeding and errors."""
