"""Scratch servers for the tests and benchmarks. They listen on loopback, and end with whatever started them."""
