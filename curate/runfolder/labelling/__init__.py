"""Labels as they come back from people: their spelling, the files that hold them, and what the rounds gained."""
