"""The forecaster that is pre-trained across tasks, and the simulator and examples that train it."""
