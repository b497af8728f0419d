"""From users' files to entries, by one path: each format gives a table, and `columns` reads it."""
