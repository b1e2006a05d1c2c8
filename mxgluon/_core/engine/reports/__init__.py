"""What people read about programs: their steps, their memory, and why they were compiled again."""
