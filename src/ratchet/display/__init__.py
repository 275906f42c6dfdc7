"""Pages, tables, charts and the browser of searches. It knows no study."""
