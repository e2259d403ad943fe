"""Images that are given as arrays, made into tiles by the same rules as files."""
