"""What users ask of a run's future, answered from any forecaster's samples. PyTorch loads with the model."""
