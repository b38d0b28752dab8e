"""The live, read-only dashboard: watches (feed) fill a view model (board), which a page shows (static)."""
