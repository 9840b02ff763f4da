"""What a run did, for people: `report.html` and `curate explain`."""
