"""How real the built-in tasks are, and how fast they train."""
