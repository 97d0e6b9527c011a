"""From what earlier versions stored to today's formats. It works on plain data, and imports no live class."""
