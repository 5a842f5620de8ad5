"""Tunes a program in any language: starts it for each trial, and reads its metrics as it runs."""
