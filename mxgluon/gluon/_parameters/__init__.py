"""Parameters: alone, in dicts, and on the ranks of a job."""
