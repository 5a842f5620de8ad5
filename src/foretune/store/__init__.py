"""Where studies and checkpoints are kept. Only `database` and `journal` load SQLAlchemy."""
