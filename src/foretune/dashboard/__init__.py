"""The page of `foretune dashboard`, and the server behind it."""
