"""The one reader of users' tables, which ``score`` and the table sources share. Not public."""
