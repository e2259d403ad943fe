"""Running a survey: tiles, chunks, workers, resuming and merging."""
