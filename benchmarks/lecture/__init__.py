"""The comparisons of a lecture on hyperparameter optimisation, repeated with foretune's samplers."""
