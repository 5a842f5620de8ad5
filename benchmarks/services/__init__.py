"""Scratch servers for the tests and benchmarks. They listen on loopback only."""
